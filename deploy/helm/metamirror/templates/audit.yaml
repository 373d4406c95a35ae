{{- if .Values.audit.enabled }}
{{- $audit := .Values.audit }}
{{- if semverCompare "<1.29-0" .Capabilities.KubeVersion.Version }}
{{- fail "audit.enabled needs Kubernetes 1.29 or later, where one shard that fails does not stop the others" }}
{{- end }}
{{- /* A CronJob's name may have 52 characters. */}}
{{- $name := printf "%s-audit" (include "metamirror.fullname" . | trunc 46 | trimSuffix "-") }}
apiVersion: batch/v1
kind: CronJob
{{ include "metamirror.metadata" (dict "root" . "name" $name "annotations" $audit.annotations) }}
spec:
  schedule: {{ quote $audit.schedule }}
  {{- with $audit.timeZone }}
  timeZone: {{ quote . }}
  {{- end }}
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      completionMode: Indexed
      completions: {{ int $audit.shards }}
      parallelism: {{ int $audit.shards }}
      # A shard that has findings must not stop the others.
      backoffLimitPerIndex: 1
      # An audit waits for Kafka and the registry, and would keep all later ones from starting.
      activeDeadlineSeconds: {{ int64 $audit.activeDeadlineSeconds }}
      podFailurePolicy:
        {{- include "metamirror.podFailurePolicy" . | nindent 8 }}
      template:
        {{- include "metamirror.pod" (dict "root" . "component" "audit") | nindent 8 }}
{{- end }}
