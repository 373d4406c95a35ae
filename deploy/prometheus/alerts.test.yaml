# promtool test rules deploy/prometheus/alerts.test.yaml
#
# One sample a minute. Replicas a and b run the topology `shop`, and c runs `billing`.
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - name: one topology vanishes while another runs
    interval: 1m
    input_series:
      - series: metamirror_build_info{job="m", instance="a", topology="shop"}
        values: 1x9 stale
      - series: metamirror_ready{job="m", instance="a"}
        values: 1x9 stale
      - series: metamirror_build_info{job="m", instance="c", topology="billing"}
        values: 1x60
      - series: metamirror_ready{job="m", instance="c"}
        values: 1x60
    alert_rule_test:
      - { alertname: MetamirrorNoReplicas, eval_time: 14m, exp_alerts: [] }
      - alertname: MetamirrorNoReplicas
        eval_time: 16m
        exp_alerts:
          - exp_labels: { severity: critical, topology: shop }
            exp_annotations:
              summary: shop has no ready replica.
              description: Its replicas are gone, cannot be scraped, or cannot reach Kafka.
              runbook: docs/runbook.md#metamirrornoreplicas
      - alertname: MetamirrorNoReplicas
        eval_time: 60m
        exp_alerts:
          - exp_labels: { severity: critical, topology: shop }
            exp_annotations:
              summary: shop has no ready replica.
              description: Its replicas are gone, cannot be scraped, or cannot reach Kafka.
              runbook: docs/runbook.md#metamirrornoreplicas
      - { alertname: MetamirrorNotScraped, eval_time: 60m, exp_alerts: [] }

  - name: a topology of the same name in another namespace does not stand in
    interval: 1m
    input_series:
      - series: metamirror_build_info{job="m", instance="a", topology="shop", namespace="prod"}
        values: 1x9 stale
      - series: metamirror_ready{job="m", instance="a", namespace="prod"}
        values: 1x9 stale
      - series: metamirror_build_info{job="m", instance="b", topology="shop", namespace="test"}
        values: 1x60
      - series: metamirror_ready{job="m", instance="b", namespace="test"}
        values: 1x60
    alert_rule_test:
      - alertname: MetamirrorNoReplicas
        eval_time: 16m
        exp_alerts:
          - exp_labels: { severity: critical, topology: shop, namespace: prod }
            exp_annotations:
              summary: shop has no ready replica.
              description: Its replicas are gone, cannot be scraped, or cannot reach Kafka.
              runbook: docs/runbook.md#metamirrornoreplicas

  - name: replicas run but none is ready
    interval: 1m
    input_series:
      - series: metamirror_build_info{job="m", instance="a", topology="shop"}
        values: 1x60
      - series: metamirror_ready{job="m", instance="a"}
        values: 0x60
      - series: metamirror_build_info{job="m", instance="b", topology="shop"}
        values: 1x60
      - series: metamirror_ready{job="m", instance="b"}
        values: 0x60
    alert_rule_test:
      - alertname: MetamirrorNoReplicas
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: critical, topology: shop }
            exp_annotations:
              summary: shop has no ready replica.
              description: Its replicas are gone, cannot be scraped, or cannot reach Kafka.
              runbook: docs/runbook.md#metamirrornoreplicas
      - { alertname: MetamirrorReplicaNotReady, eval_time: 20m, exp_alerts: [] }

  - name: a replica is replaced after a short outage
    interval: 1m
    input_series:
      - series: metamirror_build_info{job="m", instance="a", topology="shop"}
        values: 1x9 stale
      - series: metamirror_ready{job="m", instance="a"}
        values: 1x9 stale
      - series: metamirror_build_info{job="m", instance="b", topology="shop"}
        values: _x12 1x40
      - series: metamirror_ready{job="m", instance="b"}
        values: _x12 0 1x39
    alert_rule_test:
      - { alertname: MetamirrorNoReplicas, eval_time: 12m, exp_alerts: [] }
      - { alertname: MetamirrorNoReplicas, eval_time: 20m, exp_alerts: [] }
      - { alertname: MetamirrorReplicaNotReady, eval_time: 30m, exp_alerts: [] }

  - name: one replica of two is not ready
    interval: 1m
    input_series:
      - series: metamirror_build_info{job="m", instance="a", topology="shop"}
        values: 1x60
      - series: metamirror_ready{job="m", instance="a"}
        values: 1x60
      - series: metamirror_build_info{job="m", instance="b", topology="shop"}
        values: 1x60
      - series: metamirror_ready{job="m", instance="b"}
        values: 0x60
    alert_rule_test:
      - alertname: MetamirrorReplicaNotReady
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, topology: shop, instance: b }
            exp_annotations:
              summary: Replica b of shop is not ready.
              description: Other replicas are ready. Its /readyz gives the reason.
              runbook: docs/runbook.md#metamirrorreplicanotready
      - { alertname: MetamirrorNoReplicas, eval_time: 20m, exp_alerts: [] }

  - name: nothing is scraped
    interval: 1m
    input_series: []
    alert_rule_test:
      - alertname: MetamirrorNotScraped
        eval_time: 16m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: Prometheus has no metrics from any metamirror in the last day.
              description: No other metamirror alert can fire.
              runbook: docs/runbook.md#metamirrornotscraped

  - name: one replica restarts again and again, another once
    interval: 1m
    input_series:
      - series: metamirror_build_info{job="m", instance="a", topology="shop"}
        values: 1x60
      - series: process_start_time_seconds{job="m", instance="a"}
        values: 0x4 300x4 600x4 900x20
      - series: metamirror_build_info{job="m", instance="b", topology="shop"}
        values: 1x60
      - series: process_start_time_seconds{job="m", instance="b"}
        values: 0x4 300x30
    alert_rule_test:
      - { alertname: MetamirrorReplicaRestarting, eval_time: 12m, exp_alerts: [] }
      - alertname: MetamirrorReplicaRestarting
        eval_time: 16m
        exp_alerts:
          - exp_labels: { severity: warning, topology: shop, instance: a }
            exp_annotations:
              summary: Replica a of shop keeps restarting.
              description: It restarted 3 times in 30 minutes.
              runbook: docs/runbook.md#metamirrorreplicarestarting

  - name: halted partitions page once for the topic, and not as stalled too
    interval: 1m
    input_series:
      - series: metamirror_build_info{job="m", instance="a", topology="shop"}
        values: 1x60
      - series: metamirror_partition_halted{job="m", instance="a", topic="orders", partition="0", cause="gap"}
        values: 1x60
      - series: metamirror_partition_halted{job="m", instance="a", topic="orders", partition="1", cause="gap"}
        values: 1x60
      - series: metamirror_lag_records{job="m", instance="a", topic="orders", partition="0"}
        values: 50x60
      - series: metamirror_settled_offset{job="m", instance="a", topic="orders", partition="0"}
        values: 7x60
    alert_rule_test:
      - { alertname: MetamirrorPartitionHalted, eval_time: 2m, exp_alerts: [] }
      - alertname: MetamirrorPartitionHalted
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: critical, topology: shop, topic: orders, cause: gap }
            exp_annotations:
              summary: "shop has halted on orders: gap."
              description: 2 partition(s) wait for an operator. The log and the status page say what to do.
              runbook: docs/runbook.md#metamirrorpartitionhalted
      - { alertname: MetamirrorPartitionStalled, eval_time: 20m, exp_alerts: [] }

  - name: a halt keeps firing while its partition moves
    interval: 1m
    input_series:
      - series: metamirror_build_info{job="m", instance="a", topology="shop"}
        values: 1x60
      - series: metamirror_build_info{job="m", instance="b", topology="shop"}
        values: 1x60
      - series: metamirror_partition_halted{job="m", instance="a", topic="orders", partition="0", cause="breaker"}
        values: 1x9 stale
      - series: metamirror_partition_halted{job="m", instance="b", topic="orders", partition="0", cause="breaker"}
        values: _x11 1x20
    alert_rule_test:
      - alertname: MetamirrorPartitionHalted
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: critical, topology: shop, topic: orders, cause: breaker }
            exp_annotations:
              summary: "shop has halted on orders: breaker."
              description: 1 partition(s) wait for an operator. The log and the status page say what to do.
              runbook: docs/runbook.md#metamirrorpartitionhalted
      - alertname: MetamirrorPartitionHalted
        eval_time: 11m
        exp_alerts:
          - exp_labels: { severity: critical, topology: shop, topic: orders, cause: breaker }
            exp_annotations:
              summary: "shop has halted on orders: breaker."
              description: 1 partition(s) wait for an operator. The log and the status page say what to do.
              runbook: docs/runbook.md#metamirrorpartitionhalted

  - name: a halt that ends by itself within a minute
    interval: 1m
    input_series:
      - series: metamirror_build_info{job="m", instance="a", topology="shop"}
        values: 1x60
      - series: metamirror_partition_halted{job="m", instance="a", topic="orders", partition="0", cause="target_unwritable"}
        values: 1 stale
    alert_rule_test:
      - { alertname: MetamirrorPartitionHalted, eval_time: 3m, exp_alerts: [] }
      - { alertname: MetamirrorPartitionHalted, eval_time: 5m, exp_alerts: [] }

  - name: one partition stalls beside one that moves, then recovers
    interval: 1m
    input_series:
      - series: metamirror_build_info{job="m", instance="a", topology="shop"}
        values: 1x60
      - series: metamirror_lag_records{job="m", instance="a", topic="orders", partition="0"}
        values: 10+10x60
      - series: metamirror_settled_offset{job="m", instance="a", topic="orders", partition="0"}
        values: 7x19 100+100x40
      - series: metamirror_lag_records{job="m", instance="a", topic="orders", partition="1"}
        values: 10x60
      - series: metamirror_settled_offset{job="m", instance="a", topic="orders", partition="1"}
        values: 0+100x60
    alert_rule_test:
      - { alertname: MetamirrorPartitionStalled, eval_time: 4m, exp_alerts: [] }
      - alertname: MetamirrorPartitionStalled
        eval_time: 9m
        exp_alerts:
          - exp_labels: { severity: critical, topology: shop, topic: orders }
            exp_annotations:
              summary: shop makes no progress on orders.
              description: 1 partition(s) have work to do and have settled nothing for 5 minutes or more.
              runbook: docs/runbook.md#metamirrorpartitionstalled
      - { alertname: MetamirrorPartitionStalled, eval_time: 22m, exp_alerts: [] }

  - name: a stall keeps firing while its partition moves
    interval: 1m
    input_series:
      - series: metamirror_build_info{job="m", instance="a", topology="shop"}
        values: 1x9 stale
      - series: metamirror_build_info{job="m", instance="b", topology="shop"}
        values: _x11 1x20
      - series: metamirror_lag_records{job="m", instance="a", topic="orders", partition="0"}
        values: 10x9 stale
      - series: metamirror_settled_offset{job="m", instance="a", topic="orders", partition="0"}
        values: 7x9 stale
      - series: metamirror_lag_records{job="m", instance="b", topic="orders", partition="0"}
        values: _x11 10x20
      - series: metamirror_settled_offset{job="m", instance="b", topic="orders", partition="0"}
        values: _x11 7x20
    alert_rule_test:
      - alertname: MetamirrorPartitionStalled
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: critical, topology: shop, topic: orders }
            exp_annotations:
              summary: shop makes no progress on orders.
              description: 1 partition(s) have work to do and have settled nothing for 5 minutes or more.
              runbook: docs/runbook.md#metamirrorpartitionstalled
      - alertname: MetamirrorPartitionStalled
        eval_time: 12m
        exp_alerts:
          - exp_labels: { severity: critical, topology: shop, topic: orders }
            exp_annotations:
              summary: shop makes no progress on orders.
              description: 1 partition(s) have work to do and have settled nothing for 5 minutes or more.
              runbook: docs/runbook.md#metamirrorpartitionstalled

  - name: another topology on the same topic does not hide a stall
    interval: 1m
    input_series:
      - series: metamirror_build_info{job="m", instance="a", topology="shop"}
        values: 1x60
      - series: metamirror_build_info{job="m", instance="c", topology="billing"}
        values: 1x60
      - series: metamirror_lag_records{job="m", instance="a", topic="orders", partition="0"}
        values: 10x60
      - series: metamirror_settled_offset{job="m", instance="a", topic="orders", partition="0"}
        values: 7x60
      - series: metamirror_lag_records{job="m", instance="c", topic="orders", partition="0"}
        values: 10x60
      - series: metamirror_settled_offset{job="m", instance="c", topic="orders", partition="0"}
        values: 9+100x60
    alert_rule_test:
      - alertname: MetamirrorPartitionStalled
        eval_time: 9m
        exp_alerts:
          - exp_labels: { severity: critical, topology: shop, topic: orders }
            exp_annotations:
              summary: shop makes no progress on orders.
              description: 1 partition(s) have work to do and have settled nothing for 5 minutes or more.
              runbook: docs/runbook.md#metamirrorpartitionstalled

  - name: a partition never finds its starting position
    interval: 1m
    input_series:
      - series: metamirror_build_info{job="m", instance="a", topology="shop"}
        values: 1x60
      - series: metamirror_partition_paused{job="m", instance="a", topic="orders", partition="0", cause="starting"}
        values: 1x60
    alert_rule_test:
      - alertname: MetamirrorPartitionStalled
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: critical, topology: shop, topic: orders }
            exp_annotations:
              summary: shop makes no progress on orders.
              description: 1 partition(s) have work to do and have settled nothing for 5 minutes or more.
              runbook: docs/runbook.md#metamirrorpartitionstalled

  - name: idle is not stalled, nor late, nor failing
    interval: 1m
    input_series:
      - series: metamirror_build_info{job="m", instance="a", topology="shop"}
        values: 1x60
      - series: metamirror_lag_records{job="m", instance="a", topic="orders", partition="0"}
        values: 0x60
      - series: metamirror_lag_seconds{job="m", instance="a", topic="orders", partition="0"}
        values: 0x60
      - series: metamirror_settled_offset{job="m", instance="a", topic="orders", partition="0"}
        values: 7x60
      - series: metamirror_source_retention_seconds{job="m", instance="a", topic="orders"}
        values: 3600x60
      - series: metamirror_records_total{job="m", instance="a", topic="orders", outcome="dead_letter"}
        values: 7x60
      - series: metamirror_live_latency_seconds_bucket{job="m", instance="a", topic="orders", le="5"}
        values: 0x60
      - series: metamirror_live_latency_seconds_count{job="m", instance="a", topic="orders"}
        values: 7x60
      - series: metamirror_commits_total{job="m", instance="a", result="failed"}
        values: 1x60
    alert_rule_test:
      - { alertname: MetamirrorPartitionStalled, eval_time: 40m, exp_alerts: [] }
      - { alertname: MetamirrorBacklogNearRetention, eval_time: 40m, exp_alerts: [] }
      - { alertname: MetamirrorBacklogAboutToExpire, eval_time: 40m, exp_alerts: [] }
      - { alertname: MetamirrorDeadLetterRate, eval_time: 40m, exp_alerts: [] }
      - { alertname: MetamirrorLatencyObjectiveMissed, eval_time: 40m, exp_alerts: [] }
      - { alertname: MetamirrorCommitsFailing, eval_time: 40m, exp_alerts: [] }

  - name: the first record after an idle stretch is not a stall
    interval: 1m
    input_series:
      - series: metamirror_build_info{job="m", instance="a", topology="shop"}
        values: 1x60
      - series: metamirror_lag_records{job="m", instance="a", topic="orders", partition="0"}
        values: 0x19 1 0x20
      - series: metamirror_settled_offset{job="m", instance="a", topic="orders", partition="0"}
        values: 7x20 8x20
    alert_rule_test:
      - { alertname: MetamirrorPartitionStalled, eval_time: 20m, exp_alerts: [] }
      - { alertname: MetamirrorPartitionStalled, eval_time: 26m, exp_alerts: [] }

  - name: one source is missing, another is created in time
    interval: 1m
    input_series:
      - series: metamirror_build_info{job="m", instance="a", topology="shop"}
        values: 1x60
      - series: metamirror_topic_unavailable{job="m", instance="a", topic="orders", cause="source_missing"}
        values: 1x60
      - series: metamirror_topic_unavailable{job="m", instance="a", topic="refunds", cause="source_missing"}
        values: 1x4 stale
    alert_rule_test:
      - { alertname: MetamirrorTopicUnavailable, eval_time: 4m, exp_alerts: [] }
      - alertname: MetamirrorTopicUnavailable
        eval_time: 11m
        exp_alerts:
          - exp_labels: { severity: warning, topology: shop, topic: orders, cause: source_missing }
            exp_annotations:
              summary: "shop cannot read orders: source_missing."
              description: The topic is not mirrored, and its lag is unknown.
              runbook: docs/runbook.md#metamirrortopicunavailable

  - name: a backlog ages towards the retention
    interval: 1m
    input_series:
      - series: metamirror_build_info{job="m", instance="a", topology="shop"}
        values: 1x60
      - series: metamirror_lag_seconds{job="m", instance="a", topic="orders", partition="0"}
        values: 2400+60x60
      - series: metamirror_source_retention_seconds{job="m", instance="a", topic="orders"}
        values: 6000x60
    alert_rule_test:
      - { alertname: MetamirrorBacklogNearRetention, eval_time: 20m, exp_alerts: [] }
      - alertname: MetamirrorBacklogNearRetention
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: warning, topology: shop, topic: orders }
            exp_annotations:
              summary: The backlog of shop on orders is past half of the retention.
              description: The oldest record not yet mirrored has used 70% of its retention.
              runbook: docs/runbook.md#metamirrorbacklognearretention
      - { alertname: MetamirrorBacklogAboutToExpire, eval_time: 30m, exp_alerts: [] }
      - alertname: MetamirrorBacklogAboutToExpire
        eval_time: 50m
        exp_alerts:
          - exp_labels: { severity: critical, topology: shop, topic: orders }
            exp_annotations:
              summary: orders is about to delete records that shop has not mirrored.
              description: The oldest has used 90% of its retention, and the mirror is not gaining.
              runbook: docs/runbook.md#metamirrorbacklogabouttoexpire

  - name: a backfill that gains on the retention neither stalls nor pages
    interval: 1m
    input_series:
      - series: metamirror_build_info{job="m", instance="a", topology="shop"}
        values: 1x60
      - series: metamirror_lag_seconds{job="m", instance="a", topic="orders", partition="0"}
        values: 6000-30x60
      - series: metamirror_lag_records{job="m", instance="a", topic="orders", partition="0"}
        values: 9000-100x60
      - series: metamirror_settled_offset{job="m", instance="a", topic="orders", partition="0"}
        values: 0+100x60
      - series: metamirror_source_retention_seconds{job="m", instance="a", topic="orders"}
        values: 6000x60
    alert_rule_test:
      - { alertname: MetamirrorBacklogAboutToExpire, eval_time: 6m, exp_alerts: [] }
      - { alertname: MetamirrorBacklogAboutToExpire, eval_time: 20m, exp_alerts: [] }
      - { alertname: MetamirrorPartitionStalled, eval_time: 20m, exp_alerts: [] }

  - name: a backfill that waits its turn is stalled only once no other moves
    interval: 1m
    input_series:
      - series: metamirror_build_info{job="m", instance="a", topology="shop"}
        values: 1x40
      - series: metamirror_lag_records{job="m", instance="a", topic="orders", partition="0"}
        values: 9000x40
      - series: metamirror_settled_offset{job="m", instance="a", topic="orders", partition="0"}
        values: 0x40
      - series: metamirror_partition_backfilling{job="m", instance="a", topic="orders", partition="0"}
        values: 1x40
      - series: metamirror_partition_paused{job="m", instance="a", topic="orders", partition="0", cause="memory"}
        values: 1x40
      - series: metamirror_backfill_records_total{job="m", instance="a", topic="carts"}
        values: 0+100x20 2000x20
    alert_rule_test:
      - { alertname: MetamirrorPartitionStalled, eval_time: 20m, exp_alerts: [] }
    promql_expr_test:
      - expr: count by (topic) (ALERTS{alertname="MetamirrorPartitionStalled", alertstate="firing"})
        eval_time: 35m
        exp_samples: [{ labels: '{topic="orders"}', value: 1 }]

  - name: an old backlog on a topic that never expires
    interval: 1m
    input_series:
      - series: metamirror_build_info{job="m", instance="a", topology="shop"}
        values: 1x60
      - series: metamirror_lag_seconds{job="m", instance="a", topic="orders", partition="0"}
        values: 900000+60x60
      - series: metamirror_source_retention_seconds{job="m", instance="a", topic="refunds"}
        values: 6000x60
    alert_rule_test:
      - { alertname: MetamirrorBacklogNearRetention, eval_time: 30m, exp_alerts: [] }
      - { alertname: MetamirrorBacklogAboutToExpire, eval_time: 30m, exp_alerts: [] }

  - name: a tenth of one topic is set aside, and a thousandth of another
    interval: 1m
    input_series:
      - series: metamirror_build_info{job="m", instance="a", topology="shop"}
        values: 1x60
      - series: metamirror_records_total{job="m", instance="a", topic="orders", outcome="dead_letter"}
        values: 0+10x60
      - series: metamirror_records_total{job="m", instance="a", topic="orders", outcome="mirrored"}
        values: 0+90x60
      - series: metamirror_records_total{job="m", instance="a", topic="refunds", outcome="dead_letter"}
        values: 0+10x60
      - series: metamirror_records_total{job="m", instance="a", topic="refunds", outcome="mirrored"}
        values: 0+9990x60
    alert_rule_test:
      - alertname: MetamirrorDeadLetterRate
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, topology: shop, topic: orders }
            exp_annotations:
              summary: shop sets records of orders aside.
              description: 10% of the last 15 minutes' records became dead letters.
              runbook: docs/runbook.md#metamirrordeadletterrate

  - name: one bad record on a quiet topic
    interval: 1m
    input_series:
      - series: metamirror_build_info{job="m", instance="a", topology="shop"}
        values: 1x60
      - series: metamirror_records_total{job="m", instance="a", topic="orders", outcome="dead_letter"}
        values: 0x9 1x50
      - series: metamirror_records_total{job="m", instance="a", topic="orders", outcome="mirrored"}
        values: 0+1x60
    alert_rule_test:
      - { alertname: MetamirrorDeadLetterRate, eval_time: 20m, exp_alerts: [] }

  - name: records are late, with either spelling of the bound
    interval: 1m
    input_series:
      - series: metamirror_build_info{job="m", instance="a", topology="shop"}
        values: 1x60
      - series: metamirror_ready{job="m", instance="a"}
        values: 1x60
      - series: metamirror_ready{job="m", instance="a"}
        values: 1x60
      - series: metamirror_live_latency_seconds_bucket{job="m", instance="a", topic="orders", le="5"}
        values: 0+75x60
      - series: metamirror_live_latency_seconds_count{job="m", instance="a", topic="orders"}
        values: 0+100x60
      - series: metamirror_live_latency_seconds_bucket{job="m", instance="a", topic="refunds", le="5.0"}
        values: 0+50x60
      - series: metamirror_live_latency_seconds_count{job="m", instance="a", topic="refunds"}
        values: 0+100x60
    alert_rule_test:
      - alertname: MetamirrorLatencyObjectiveMissed
        eval_time: 35m
        exp_alerts:
          - exp_labels: { severity: warning, topology: shop, topic: orders }
            exp_annotations:
              summary: shop misses its latency objective on orders.
              description: Over six hours or a day, more records were late or still waiting than the objective allows.
              runbook: docs/runbook.md#metamirrorlatencyobjectivemissed
          - exp_labels: { severity: warning, topology: shop, topic: refunds }
            exp_annotations:
              summary: shop misses its latency objective on refunds.
              description: Over six hours or a day, more records were late or still waiting than the objective allows.
              runbook: docs/runbook.md#metamirrorlatencyobjectivemissed

  - name: records are late, and the histograms have no topic
    interval: 1m
    input_series:
      - series: metamirror_build_info{job="m", instance="a", topology="shop"}
        values: 1x60
      - series: metamirror_ready{job="m", instance="a"}
        values: 1x60
      - series: metamirror_ready{job="m", instance="a"}
        values: 1x60
      - series: metamirror_live_latency_seconds_bucket{job="m", instance="a", le="5"}
        values: 0+75x60
      - series: metamirror_live_latency_seconds_count{job="m", instance="a"}
        values: 0+100x60
    alert_rule_test:
      - alertname: MetamirrorLatencyObjectiveMissed
        eval_time: 35m
        exp_alerts:
          - exp_labels: { severity: warning, topology: shop }
            exp_annotations:
              summary: shop misses its latency objective.
              description: Over six hours or a day, more records were late or still waiting than the objective allows.
              runbook: docs/runbook.md#metamirrorlatencyobjectivemissed

  - name: a late minute, as in a rebalance, beside a backfill
    interval: 1m
    input_series:
      - series: metamirror_build_info{job="m", instance="a", topology="shop"}
        values: 1x60
      - series: metamirror_ready{job="m", instance="a"}
        values: 1x60
      - series: metamirror_ready{job="m", instance="a"}
        values: 1x60
      - series: metamirror_live_latency_seconds_bucket{job="m", instance="a", topic="orders", le="5"}
        values: 0+100x19 1900+100x40
      - series: metamirror_live_latency_seconds_count{job="m", instance="a", topic="orders"}
        values: 0+100x60
      - series: metamirror_end_to_end_latency_seconds_bucket{job="m", instance="a", topic="orders", le="5"}
        values: 0x60
      - series: metamirror_end_to_end_latency_seconds_count{job="m", instance="a", topic="orders"}
        values: 0+9000x60
    alert_rule_test:
      - { alertname: MetamirrorLatencyObjectiveMissed, eval_time: 23m, exp_alerts: [] }
      - { alertname: MetamirrorLatencyObjectiveMissed, eval_time: 31m, exp_alerts: [] }

  - name: rebalances go on
    interval: 1m
    input_series:
      - series: metamirror_build_info{job="m", instance="a", topology="shop"}
        values: 1x60
      - series: metamirror_rebalances_total{job="m", instance="a", kind="revoked"}
        values: 0+1x60
      - series: metamirror_rebalances_total{job="m", instance="a", kind="assigned"}
        values: 0+2x60
      - series: metamirror_rebalances_total{job="m", instance="a", kind="lost"}
        values: 0+1x60
    alert_rule_test:
      - alertname: MetamirrorRebalanceStorm
        eval_time: 35m
        exp_alerts:
          - exp_labels: { severity: warning, topology: shop }
            exp_annotations:
              summary: The consumer group of shop keeps rebalancing.
              description: Workers gave up partitions 20 times in the last 10 minutes.
              runbook: docs/runbook.md#metamirrorrebalancestorm

  - name: a rollout of five minutes
    interval: 1m
    input_series:
      - series: metamirror_build_info{job="m", instance="a", topology="shop"}
        values: 1x60
      - series: metamirror_rebalances_total{job="m", instance="a", kind="revoked"}
        values: 0+8x5 40x50
    alert_rule_test:
      - { alertname: MetamirrorRebalanceStorm, eval_time: 6m, exp_alerts: [] }
      - { alertname: MetamirrorRebalanceStorm, eval_time: 22m, exp_alerts: [] }

  - name: commits of one topology fail, and of another only now and then
    interval: 1m
    input_series:
      - series: metamirror_build_info{job="m", instance="a", topology="shop"}
        values: 1x60
      - series: metamirror_commits_total{job="m", instance="a", result="failed"}
        values: 0+60x60
      - series: metamirror_commits_total{job="m", instance="a", result="ok"}
        values: 9x60
      - series: metamirror_build_info{job="m", instance="c", topology="billing"}
        values: 1x60
      - series: metamirror_commits_total{job="m", instance="c", result="failed"}
        values: 0+1x60
      - series: metamirror_commits_total{job="m", instance="c", result="ok"}
        values: 0+59x60
    alert_rule_test:
      - alertname: MetamirrorCommitsFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, topology: shop }
            exp_annotations:
              summary: shop fails to commit.
              description: 100% of the last 5 minutes' commits failed.
              runbook: docs/runbook.md#metamirrorcommitsfailing

  - name: MetamirrorPromotedSourceWritten stays quiet until its series says so
    interval: 1m
    input_series:
      - series: metamirror_build_info{job="m", instance="a", topology="shop"}
        values: 1x40
      - series: metamirror_late_source_records{job="m", instance="a", topic="orders"}
        values: 0x10 3x30
    alert_rule_test:
      - { alertname: MetamirrorPromotedSourceWritten, eval_time: 9m, exp_alerts: [] }
      - alertname: MetamirrorPromotedSourceWritten
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: critical, topology: shop, topic: orders }
            exp_annotations:
              summary: "orders was written to after its promotion."
              description: "3 record(s) came late. They are mirrored only while shop runs, so the source cannot be retired."
              runbook: docs/runbook.md#metamirrorpromotedsourcewritten

  - name: MetamirrorMirrorInDoubt is about a mirror that has caught up, and not one that is behind
    interval: 1m
    input_series:
      - series: metamirror_build_info{job="m", instance="a", topology="shop"}
        values: 1x40
      - series: metamirror_topic_trouble{job="m", instance="a", topic="prices", proof="copied"}
        values: _x10 1x30
      - series: metamirror_topic_trouble{job="m", instance="a", topic="orders", proof="copied"}
        values: 1x40
      - series: metamirror_topic_stage{job="m", instance="a", topic="orders", stage="copying"}
        values: 1x40
    alert_rule_test:
      - { alertname: MetamirrorMirrorInDoubt, eval_time: 20m, exp_alerts: [] }
      - alertname: MetamirrorMirrorInDoubt
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: warning, topology: shop, topic: prices, proof: copied }
            exp_annotations:
              summary: "The mirror of prices may differ from its source."
              description: "The proof `copied` does not hold, and `metamirror status` says why."
              runbook: docs/runbook.md#metamirrormirrorindoubt

  - name: MetamirrorForeignWrites stays quiet until its series says so
    interval: 1m
    input_series:
      - series: metamirror_build_info{job="m", instance="a", topology="shop"}
        values: 1x40
      - series: metamirror_foreign_writes{job="m", instance="a", topic="orders"}
        values: _x10 1x30
    alert_rule_test:
      - { alertname: MetamirrorForeignWrites, eval_time: 9m, exp_alerts: [] }
      - alertname: MetamirrorForeignWrites
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: warning, topology: shop, topic: orders }
            exp_annotations:
              summary: "Another producer writes to the mirror of orders."
              description: "The mirror is not promoted, so an audit fails on those records."
              runbook: docs/runbook.md#metamirrorforeignwrites

  - name: MetamirrorGroupSyncFailing stays quiet until its series says so
    interval: 1m
    input_series:
      - series: metamirror_build_info{job="m", instance="a", topology="shop"}
        values: 1x40
      - series: metamirror_synced_groups{job="m", instance="a", state="failed"}
        values: 0x10 2x30
    alert_rule_test:
      - { alertname: MetamirrorGroupSyncFailing, eval_time: 9m, exp_alerts: [] }
      - alertname: MetamirrorGroupSyncFailing
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: warning, topology: shop }
            exp_annotations:
              summary: "shop does not keep its groups synced."
              description: "If the source cluster is lost, they go on from old positions or have none."
              runbook: docs/runbook.md#metamirrorgroupsyncfailing

  - name: MetamirrorDoubtfulTimes stays quiet until its series says so
    interval: 1m
    input_series:
      - series: metamirror_build_info{job="m", instance="a", topology="shop"}
        values: 1x40
      - series: metamirror_doubtful_times_total{job="m", instance="a", topic="orders", doubt="expired"}
        values: 0x10 0+1x30
    alert_rule_test:
      - { alertname: MetamirrorDoubtfulTimes, eval_time: 9m, exp_alerts: [] }
      - alertname: MetamirrorDoubtfulTimes
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: warning, topology: shop, topic: orders, doubt: expired }
            exp_annotations:
              summary: "orders has records with a doubtful time: expired."
              description: "The mirror may delete them at once, or keep them for ever."
              runbook: docs/runbook.md#metamirrordoubtfultimes

  - name: records that wait count while they do, and a backfill's do not
    interval: 1m
    input_series:
      - series: metamirror_build_info{job="m", instance="a", topology="shop"}
        values: 1x60
      - series: metamirror_ready{job="m", instance="a"}
        values: 1x60
      - series: metamirror_live_latency_seconds_bucket{job="m", instance="a", topic="orders", le="5"}
        values: 0+100x9 900x50
      - series: metamirror_live_latency_seconds_count{job="m", instance="a", topic="orders"}
        values: 0+100x9 900x50
      - series: metamirror_lag_records{job="m", instance="a", topic="orders", partition="0"}
        values: 0x9 100+100x50
      - series: metamirror_lag_seconds{job="m", instance="a", topic="orders", partition="0"}
        values: 0x9 60+60x50
      - series: metamirror_lag_records{job="m", instance="a", topic="old", partition="0"}
        values: 9000-100x60
      - series: metamirror_lag_seconds{job="m", instance="a", topic="old", partition="0"}
        values: 6000x60
      - series: metamirror_partition_backfilling{job="m", instance="a", topic="old", partition="0"}
        values: 1x60
    alert_rule_test:
      - { alertname: MetamirrorLatencyBudgetBurning, eval_time: 18m, exp_alerts: [] }
      - alertname: MetamirrorLatencyBudgetBurning
        eval_time: 22m
        exp_alerts:
          - exp_labels: { severity: critical, topology: shop, topic: orders }
            exp_annotations:
              summary: shop is spending its latency budget fast on orders.
              description: Records are late or still waiting, at 21 times the rate that the objective allows.
              runbook: docs/runbook.md#metamirrorlatencybudgetburning

  - name: an outage of four minutes spends four of the budget's 432, on the topics that had records
    interval: 1m
    input_series:
      - series: metamirror_build_info{job="m", instance="a", topology="shop"}
        values: 1x9 stale _x3 1x40
      - series: metamirror_ready{job="m", instance="a"}
        values: 1x9 stale _x3 1x40
      - series: metamirror_live_latency_seconds_bucket{job="m", instance="a", topic="orders", le="5"}
        values: 0+100x9 stale _x3 0+100x40
      - series: metamirror_live_latency_seconds_count{job="m", instance="a", topic="orders"}
        values: 0+100x9 stale _x3 0+100x40
      - series: metamirror_live_latency_seconds_bucket{job="m", instance="a", topic="idle", le="5"}
        values: 0x9 stale _x3 0x40
      - series: metamirror_live_latency_seconds_count{job="m", instance="a", topic="idle"}
        values: 0x9 stale _x3 0x40
    promql_expr_test:
      - expr: round(432 * metamirror:latency_budget_left:ratio)
        eval_time: 30m
        exp_samples:
          - { labels: '{topology="shop", topic="orders"}', value: 428 }
          - { labels: '{topology="shop", topic="idle"}', value: 432 }
    alert_rule_test:
      - { alertname: MetamirrorLatencyBudgetBurning, eval_time: 16m, exp_alerts: [] }
      - { alertname: MetamirrorLatencyObjectiveMissed, eval_time: 25m, exp_alerts: [] }

  - name: a partition whose lag is not known misses the objective, if its topic gets live records
    interval: 1m
    input_series:
      - series: metamirror_build_info{job="m", instance="a", topology="shop"}
        values: 1x9
      - series: metamirror_ready{job="m", instance="a"}
        values: 1x9
      - series: metamirror_live_latency_seconds_count{job="m", instance="a", topic="orders"}
        values: 0 1x8
      - series: metamirror_live_latency_seconds_count{job="m", instance="a", topic="retired"}
        values: 0 1x8
      - series: metamirror_topic_stage{job="m", instance="a", topic="retired", stage="retirable"}
        values: 1x9
      - series: metamirror_partition_paused{job="m", instance="a", topic="orders", partition="0", cause="source"}
        values: 1x9
      - series: metamirror_partition_paused{job="m", instance="a", topic="retired", partition="0", cause="source"}
        values: 1x9
      - series: metamirror_partition_paused{job="m", instance="a", topic="idle", partition="0", cause="source"}
        values: 1x9
    promql_expr_test:
      - expr: max by (topic) (metamirror:latency_misses:ratio)
        eval_time: 8m
        exp_samples: [{ labels: '{topic="orders"}', value: 1 }]

  - name: records in flight are neither a backlog nor overdue, however old their timestamps
    interval: 1m
    input_series:
      - series: metamirror_build_info{job="m", instance="a", topology="shop"}
        values: 1x30
      - series: metamirror_ready{job="m", instance="a"}
        values: 1x30
      - series: metamirror_lag_records{job="m", instance="a", topic="orders", partition="0"}
        values: 2x30
      - series: metamirror_lag_seconds{job="m", instance="a", topic="orders", partition="0"}
        values: 5900x30
      - series: metamirror_settled_offset{job="m", instance="a", topic="orders", partition="0"}
        values: 0+1200x30
      - series: metamirror_source_retention_seconds{job="m", instance="a", topic="orders"}
        values: 6000x30
    promql_expr_test:
      - { expr: ALERTS or metamirror:overdue_records:sum, eval_time: 30m, exp_samples: [] }

  - name: dead letters outlast the replica that made them
    interval: 1m
    input_series:
      - series: metamirror_build_info{job="m", instance="a", topology="shop"}
        values: 1x4 stale
      - series: metamirror_records_total{job="m", instance="a", topic="orders", outcome="dead_letter"}
        values: 0 0 2000 2000 2000 stale
      - series: metamirror_build_info{job="m", instance="b", topology="shop"}
        values: _x5 1x10
    promql_expr_test:
      - expr: count(ALERTS{alertname="MetamirrorDeadLetterRate", alertstate="firing"})
        eval_time: 10m
        exp_samples: [{ labels: "{}", value: 1 }]

  - name: a few waiting records weigh little beside all others, also where the histograms have no topic
    interval: 1m
    input_series:
      - series: metamirror_build_info{job="m", instance="a", topology="shop"}
        values: 1x20
      - series: metamirror_ready{job="m", instance="a"}
        values: 1x20
      - series: metamirror_live_latency_seconds_bucket{job="m", instance="a", le="5"}
        values: 0+499x20
      - series: metamirror_live_latency_seconds_count{job="m", instance="a"}
        values: 0+499x20
      - series: metamirror_lag_records{job="m", instance="a", topic="orders", partition="0"}
        values: 2x20
      - series: metamirror_lag_seconds{job="m", instance="a", topic="orders", partition="0"}
        values: 6x20
    promql_expr_test:
      - expr: round(1000 * metamirror:latency_misses:ratio)
        eval_time: 20m
        exp_samples: [{ labels: '{topology="shop"}', value: 2 }]

  - name: a topology without replicas spends its budget, and has one alert for all its topics
    interval: 1m
    input_series:
      - series: metamirror_build_info{job="m", instance="a", topology="shop"}
        values: 1x9 stale
      - series: metamirror_ready{job="m", instance="a"}
        values: 1x9 stale
      - series: metamirror_live_latency_seconds_bucket{job="m", instance="a", topic="orders", le="5"}
        values: 0+100x9 stale
      - series: metamirror_live_latency_seconds_count{job="m", instance="a", topic="orders"}
        values: 0+100x9 stale
    promql_expr_test:
      - expr: round(432 * metamirror:latency_budget_left:ratio)
        eval_time: 41m
        exp_samples: [{ labels: '{topology="shop", topic="orders"}', value: 400 }]
      - expr: count by (alertname) (ALERTS)
        eval_time: 41m
        exp_samples: [{ labels: '{alertname="MetamirrorNoReplicas"}', value: 1 }]

  - name: a quiet topic has one record an hour, and each is late
    interval: 1m
    input_series:
      - series: metamirror_build_info{job="m", instance="a", topology="shop"}
        values: 1x540
      - series: metamirror_ready{job="m", instance="a"}
        values: 1x540
      - series: metamirror_live_latency_seconds_bucket{job="m", instance="a", topic="orders", le="5"}
        values: 0x540
      - series: metamirror_live_latency_seconds_count{job="m", instance="a", topic="orders"}
        values: 0x9 1x59 2x59 3x59 4x59 5x59 6x59 7x59 8x59 9x59
    promql_expr_test:
      - expr: count by (alertname, alertstate) (ALERTS)
        eval_time: 530m
        exp_samples: [{ labels: '{alertname="MetamirrorLatencyObjectiveMissed", alertstate="firing"}', value: 1 }]
