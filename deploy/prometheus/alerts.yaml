# Alerts for every metamirror topology that this Prometheus scrapes. See docs/runbook.md.
#
# Only metamirror_build_info names the topology, so each rule joins on it. Partitions move between
# replicas, so rules drop `instance` before they look back in time: a rebalance or a restart then
# neither resolves an alert nor starts its clock again. `namespace` is kept where there is one.
groups:
  - name: metamirror
    rules:
      - record: metamirror:replicas_in_15m:group
        # What a replica has counted must outlast it. `topk` is for an address that two have had.
        expr: topk by (job, instance) (1, group by (job, instance, topology) (present_over_time(metamirror_build_info[15m])))

      - alert: MetamirrorNoReplicas
        # A topology is expected for a day after it was last seen. absent() would stay quiet while
        # any other topology runs.
        expr: |
          group by (namespace, topology) (present_over_time(metamirror_build_info[1d]))
          unless
          group by (namespace, topology) (
            metamirror_build_info and on (job, instance) metamirror_ready == 1
          )
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.topology }} has no ready replica."
          description: Its replicas are gone, cannot be scraped, or cannot reach Kafka.
          runbook: docs/runbook.md#metamirrornoreplicas

      - alert: MetamirrorNotScraped
        expr: absent_over_time(metamirror_build_info[1d])
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Prometheus has no metrics from any metamirror in the last day.
          description: No other metamirror alert can fire.
          runbook: docs/runbook.md#metamirrornotscraped

      - alert: MetamirrorReplicaNotReady
        expr: |
          max by (namespace, topology, instance) (
            metamirror_ready * on (job, instance) group_left (topology) metamirror_build_info
          ) == 0
          and on (namespace, topology)
          metamirror_ready * on (job, instance) group_left (topology) metamirror_build_info == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Replica {{ $labels.instance }} of {{ $labels.topology }} is not ready."
          description: Other replicas are ready. Its /readyz gives the reason.
          runbook: docs/runbook.md#metamirrorreplicanotready

      - alert: MetamirrorReplicaRestarting
        expr: |
          max by (namespace, topology, instance) (
            changes(process_start_time_seconds[30m])
            * on (job, instance) group_left (topology)
            topk by (job, instance) (1, present_over_time(metamirror_build_info[30m]))
          ) >= 3
        labels:
          severity: warning
        annotations:
          summary: "Replica {{ $labels.instance }} of {{ $labels.topology }} keeps restarting."
          description: "It restarted {{ $value }} times in 30 minutes."
          runbook: docs/runbook.md#metamirrorreplicarestarting

      - alert: MetamirrorPartitionHalted
        # The minute of memory bridges retries and restarts, during which the series is absent.
        expr: |
          count by (namespace, topology, topic, cause) (
            present_over_time(
              group by (namespace, topology, topic, partition, cause) (
                metamirror_partition_halted * on (job, instance) group_left (topology) metamirror_build_info
              )[1m:15s]
            )
          )
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.topology }} has halted on {{ $labels.topic }}: {{ $labels.cause }}."
          description: "{{ $value }} partition(s) wait for an operator. The log and the status page say what to do."
          runbook: docs/runbook.md#metamirrorpartitionhalted

      - alert: MetamirrorPartitionStalled
        # Progress decides, not age: a backfill is old and moving, and an idle partition has no lag.
        # A partition that cannot learn its position or its source's end has no lag series. One that is
        # halted has its own alert, and one that waits its turn while another backfill moves needs none.
        expr: |
          count by (namespace, topology, topic) (
            (
              min_over_time(
                max by (namespace, topology, topic, partition) (
                  metamirror_lag_records * on (job, instance) group_left (topology) metamirror_build_info
                )[3m:30s]
              ) > 0
              and
              changes(
                max by (namespace, topology, topic, partition) (
                  metamirror_settled_offset * on (job, instance) group_left (topology) metamirror_build_info
                )[3m:30s]
              ) == 0
              or
              group by (namespace, topology, topic, partition) (
                metamirror_partition_paused{cause=~"starting|source|group|other_guarantee"}
                * on (job, instance) group_left (topology) metamirror_build_info
              )
            )
            unless
            present_over_time(
              group by (namespace, topology, topic, partition) (
                (
                  metamirror_partition_halted
                  or metamirror_partition_paused{cause="memory"} and ignoring (cause) metamirror_partition_backfilling
                  and on (job, instance) rate(metamirror_backfill_records_total[3m]) > 0
                )
                * on (job, instance) group_left (topology) metamirror_build_info
              )[3m:15s]
            )
          )
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.topology }} makes no progress on {{ $labels.topic }}."
          description: "{{ $value }} partition(s) have work to do and have settled nothing for 5 minutes or more."
          runbook: docs/runbook.md#metamirrorpartitionstalled

      - alert: MetamirrorTopicUnavailable
        expr: |
          group by (namespace, topology, topic, cause) (
            metamirror_topic_unavailable * on (job, instance) group_left (topology) metamirror_build_info
          )
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.topology }} cannot read {{ $labels.topic }}: {{ $labels.cause }}."
          description: The topic is not mirrored, and its lag is unknown.
          runbook: docs/runbook.md#metamirrortopicunavailable

      - alert: MetamirrorBacklogNearRetention
        # What is settled within two minutes is no backlog, however old its producer's timestamps are.
        expr: |
          max_over_time(
            max by (namespace, topology, topic) (
              (metamirror_lag_seconds unless metamirror_lag_records < delta(metamirror_settled_offset[2m]))
              / on (job, instance, topic) group_left () metamirror_source_retention_seconds
              * on (job, instance) group_left (topology) metamirror_build_info
            )[3m:30s]
          ) > 0.5
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The backlog of {{ $labels.topology }} on {{ $labels.topic }} is past half of the retention."
          description: "The oldest record not yet mirrored has used {{ $value | humanizePercentage }} of its retention."
          runbook: docs/runbook.md#metamirrorbacklognearretention

      - alert: MetamirrorBacklogAboutToExpire
        # A first backfill starts at the edge of retention. It pages only if it fails to move away.
        expr: |
          max_over_time(
            max by (namespace, topology, topic) (
              (metamirror_lag_seconds unless metamirror_lag_records < delta(metamirror_settled_offset[2m]))
              / on (job, instance, topic) group_left () metamirror_source_retention_seconds
              * on (job, instance) group_left (topology) metamirror_build_info
            )[3m:30s]
          ) > 0.8
          unless
          delta(
            max by (namespace, topology, topic) (
              metamirror_lag_seconds * on (job, instance) group_left (topology) metamirror_build_info
            )[10m:30s]
          ) < 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.topic }} is about to delete records that {{ $labels.topology }} has not mirrored."
          description: "The oldest has used {{ $value | humanizePercentage }} of its retention, and the mirror is not gaining."
          runbook: docs/runbook.md#metamirrorbacklogabouttoexpire

      - alert: MetamirrorDeadLetterRate
        # The count keeps one bad record on a quiet topic from being a high share.
        expr: |
          (
            sum by (namespace, topology, topic) (
              increase(metamirror_records_total{outcome="dead_letter"}[15m])
              * on (job, instance) group_left (topology) metamirror:replicas_in_15m:group
            ) >= 5
          )
          /
          sum by (namespace, topology, topic) (
            increase(metamirror_records_total[15m])
            * on (job, instance) group_left (topology) metamirror:replicas_in_15m:group
          ) > 0.01
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.topology }} sets records of {{ $labels.topic }} aside."
          description: "{{ $value | humanizePercentage }} of the last 15 minutes' records became dead letters."
          runbook: docs/runbook.md#metamirrordeadletterrate

      - alert: MetamirrorRebalanceStorm
        # A rollout makes many changes too, but it ends.
        expr: |
          sum by (namespace, topology) (
            increase(metamirror_rebalances_total{kind=~"revoked|lost"}[10m])
            * on (job, instance) group_left (topology) metamirror_build_info
          ) >= 3
        for: 20m
        labels:
          severity: warning
        annotations:
          summary: "The consumer group of {{ $labels.topology }} keeps rebalancing."
          description: 'Workers gave up partitions {{ $value | printf "%.0f" }} times in the last 10 minutes.'
          runbook: docs/runbook.md#metamirrorrebalancestorm

      - alert: MetamirrorCommitsFailing
        # Under at-least-once the lag stays at 0 meanwhile, so nothing else shows it.
        expr: |
          sum by (namespace, topology) (
            rate(metamirror_commits_total{result="failed"}[5m])
            * on (job, instance) group_left (topology) metamirror_build_info
          )
          /
          sum by (namespace, topology) (
            rate(metamirror_commits_total[5m])
            * on (job, instance) group_left (topology) metamirror_build_info
          ) > 0.1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.topology }} fails to commit."
          description: "{{ $value | humanizePercentage }} of the last 5 minutes' commits failed."
          runbook: docs/runbook.md#metamirrorcommitsfailing

      - alert: MetamirrorPromotedSourceWritten
        expr: |
          max by (namespace, topology, topic) (
            metamirror_late_source_records * on (job, instance) group_left (topology) metamirror_build_info
          ) > 0
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.topic }} was written to after its promotion."
          description: "{{ $value }} record(s) came late. They are mirrored only while {{ $labels.topology }} runs, so the source cannot be retired."
          runbook: docs/runbook.md#metamirrorpromotedsourcewritten

      - alert: MetamirrorMirrorInDoubt
        # A topic that is merely behind has alerts of its own, so `copied` counts only once it has caught up.
        expr: |
          group by (namespace, topology, topic, proof) (
            (
              metamirror_topic_trouble{proof=~"keeps|audited"}
              or metamirror_topic_trouble{proof="copied"} unless on (job, instance, topic) metamirror_topic_stage{stage=~"not_started|copying"}
            )
            * on (job, instance) group_left (topology) metamirror_build_info
          )
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The mirror of {{ $labels.topic }} may differ from its source."
          description: "The proof `{{ $labels.proof }}` does not hold, and `metamirror status` says why."
          runbook: docs/runbook.md#metamirrormirrorindoubt

      - alert: MetamirrorForeignWrites
        expr: |
          group by (namespace, topology, topic) (
            metamirror_foreign_writes * on (job, instance) group_left (topology) metamirror_build_info
          )
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Another producer writes to the mirror of {{ $labels.topic }}."
          description: "The mirror is not promoted, so an audit fails on those records."
          runbook: docs/runbook.md#metamirrorforeignwrites

      - alert: MetamirrorGroupSyncFailing
        expr: |
          group by (namespace, topology) (
            (
              metamirror_synced_groups{state="failed"} > 0
              or on (job, instance)
              time() - metamirror_group_sync_timestamp_seconds > 3 * metamirror_group_sync_interval_seconds + 60
            )
            * on (job, instance) group_left (topology) metamirror_build_info
          )
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.topology }} does not keep its groups synced."
          description: "If the source cluster is lost, they go on from old positions or have none."
          runbook: docs/runbook.md#metamirrorgroupsyncfailing

      - alert: MetamirrorDoubtfulTimes
        expr: |
          sum by (namespace, topology, topic, doubt) (
            increase(metamirror_doubtful_times_total[15m])
            * on (job, instance) group_left (topology) metamirror:replicas_in_15m:group
          ) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.topic }} has records with a doubtful time: {{ $labels.doubt }}."
          description: "The mirror may delete them at once, or keep them for ever."
          runbook: docs/runbook.md#metamirrordoubtfultimes

  # The objective: 99% of live records are on the mirror within 5 s. Each minute spends its share of
  # misses from the budget, so the sums below need this interval.
  - name: metamirror-latency
    interval: 1m
    rules:
      # The chart sets these two, and the bound in `le` below, from its values `latencyObjective`.
      - record: metamirror:latency_objective:ratio
        expr: vector(0.99)
      - record: metamirror:latency_threshold:seconds
        expr: vector(5)

      - record: metamirror:live_records:increase2m
        expr: |
          sum by (namespace, topology, topic) (
            increase(metamirror_live_latency_seconds_count[2m])
            * on (job, instance) group_left (topology) metamirror_build_info
          )
      - record: metamirror:timely_records:increase2m
        # Prometheus 3 stores the bound as "5.0", and 2 as "5".
        expr: |
          sum by (namespace, topology, topic) (
            increase(metamirror_live_latency_seconds_bucket{le=~"5|5.0"}[2m])
            * on (job, instance) group_left (topology) metamirror_build_info
          )
      - record: metamirror:overdue_records_by_topic:sum
        # A histogram learns of a record only once it is mirrored, which in a stall is never. Those
        # that will be mirrored within the threshold, at the partition's pace, are left to the histogram.
        expr: |
          sum by (namespace, topology, topic) (
            max by (namespace, topology, topic, partition) (
              (
                metamirror_lag_records > 0
                and metamirror_lag_seconds > scalar(metamirror:latency_threshold:seconds)
                unless metamirror_partition_backfilling
                unless metamirror_lag_records < delta(metamirror_settled_offset[2m]) / 120 * scalar(metamirror:latency_threshold:seconds)
              )
              * on (job, instance) group_left (topology) metamirror_build_info
            )
          )
      - record: metamirror:overdue_records:sum
        # With `histograms: total` the live records have no topic, so these must have none either.
        expr: |
          metamirror:overdue_records_by_topic:sum unless on (namespace, topology) metamirror:live_records:increase2m{topic=""}
          or
          sum without (topic) (metamirror:overdue_records_by_topic:sum) and metamirror:live_records:increase2m
      - record: metamirror:live_topics:group
        # A topic that had live records in the last day is taken to be getting them still.
        expr: group by (namespace, topology, topic) (max_over_time(metamirror:live_records:increase2m[1d]) > 0)
      - record: metamirror:unmeasured_topics:group
        expr: |
          group by (namespace, topology, topic) (
            (
              (metamirror_partition_halted or metamirror_partition_paused{cause!~"starting|predecessor"})
              unless on (job, instance, topic, partition) (metamirror_lag_records or metamirror_partition_backfilling)
              unless on (job, instance, topic) metamirror_topic_stage{stage="retirable"}
            )
            * on (job, instance) group_left (topology) metamirror_build_info
          )
      - record: metamirror:unseen_topics:group
        # Nobody can count what waits while no replica is ready, or a stopped partition's lag is not known.
        expr: |
          metamirror:live_topics:group
          unless on (namespace, topology) (metamirror_build_info and on (job, instance) metamirror_ready == 1)
          or metamirror:unmeasured_topics:group and metamirror:live_topics:group
          or metamirror:unmeasured_topics:group and on (namespace, topology) metamirror:live_topics:group{topic=""}
      - record: metamirror:latency_misses:ratio
        # The first that has a value counts. An idle topic misses nothing.
        expr: |
          metamirror:unseen_topics:group
          or 1 - metamirror:timely_records:increase2m / (metamirror:live_records:increase2m + metamirror:overdue_records:sum)
          or metamirror:overdue_records:sum / metamirror:overdue_records:sum
          or 1 - metamirror:timely_records:increase2m / (metamirror:live_records:increase2m > 0)
          or 0 * metamirror:timely_records:increase2m

      # At a burn rate of 1, the budget lasts exactly 30 days.
      - record: metamirror:latency_budget_burn:ratio
        labels: { window: 5m }
        expr: sum_over_time(metamirror:latency_misses:ratio[5m]) / 5 / scalar(1 - metamirror:latency_objective:ratio)
      - record: metamirror:latency_budget_burn:ratio
        labels: { window: 30m }
        expr: sum_over_time(metamirror:latency_misses:ratio[30m]) / 30 / scalar(1 - metamirror:latency_objective:ratio)
      - record: metamirror:latency_budget_burn:ratio
        labels: { window: 1h }
        expr: sum_over_time(metamirror:latency_misses:ratio[1h]) / 60 / scalar(1 - metamirror:latency_objective:ratio)
      - record: metamirror:latency_budget_burn:ratio
        labels: { window: 6h }
        expr: sum_over_time(metamirror:latency_misses:ratio[6h]) / 360 / scalar(1 - metamirror:latency_objective:ratio)
      - record: metamirror:latency_budget_burn:ratio
        labels: { window: 1d }
        expr: sum_over_time(metamirror:latency_misses:ratio[1d]) / 1440 / scalar(1 - metamirror:latency_objective:ratio)
      - record: metamirror:latency_budget_left:ratio
        expr: 1 - sum_over_time(metamirror:latency_misses:ratio[30d]) / 43200 / scalar(1 - metamirror:latency_objective:ratio)

      - alert: MetamirrorLatencyBudgetBurning
        # A long window shows that the misses matter, and a short one that they go on. These rates spend
        # 2% of the budget in an hour, or 5% in six. Without a ready replica, MetamirrorNoReplicas speaks
        # for all topics at once.
        expr: |
          max without (window) (
            metamirror:latency_budget_burn:ratio{window="1h"} > 14.4
            and ignoring (window) metamirror:latency_budget_burn:ratio{window="5m"} > 14.4
            or
            metamirror:latency_budget_burn:ratio{window="6h"} > 6
            and ignoring (window) metamirror:latency_budget_burn:ratio{window="30m"} > 6
          )
          and on (namespace, topology) (metamirror_build_info and on (job, instance) metamirror_ready == 1)
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.topology }} is spending its latency budget fast{{ with $labels.topic }} on {{ . }}{{ end }}."
          description: 'Records are late or still waiting, at {{ $value | printf "%.0f" }} times the rate that the objective allows.'
          runbook: docs/runbook.md#metamirrorlatencybudgetburning

      - alert: MetamirrorLatencyObjectiveMissed
        # The longer pair of windows is for quiet topics, whose few late records soon leave a short one.
        expr: |
          max without (window) (
            metamirror:latency_budget_burn:ratio{window="6h"} > 1
            and ignoring (window) metamirror:latency_budget_burn:ratio{window="5m"} > 1
            or
            metamirror:latency_budget_burn:ratio{window="1d"} > 1
            and ignoring (window) metamirror:latency_budget_burn:ratio{window="6h"} > 1
          )
          and on (namespace, topology) (metamirror_build_info and on (job, instance) metamirror_ready == 1)
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.topology }} misses its latency objective{{ with $labels.topic }} on {{ . }}{{ end }}."
          description: Over six hours or a day, more records were late or still waiting than the objective allows.
          runbook: docs/runbook.md#metamirrorlatencyobjectivemissed
