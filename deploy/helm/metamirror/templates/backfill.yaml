{{- if .Values.backfill.enabled }}
{{- $backfill := .Values.backfill }}
{{- $pod := include "metamirror.pod" (dict "root" . "component" "backfill") }}
{{- /* A Job's pod cannot be changed, so another pod makes another Job. */}}
{{- $hash := print $pod $backfill.run | sha256sum | trunc 8 }}
{{- $name := printf "%s-backfill-%s" (include "metamirror.fullname" . | trunc 45 | trimSuffix "-") $hash }}
apiVersion: batch/v1
kind: Job
{{ include "metamirror.metadata" (dict "root" . "name" $name "annotations" $backfill.annotations) }}
spec:
  backoffLimit: {{ int $backfill.backoffLimit }}
  {{- with $backfill.activeDeadlineSeconds }}
  activeDeadlineSeconds: {{ int64 . }}
  {{- end }}
  podFailurePolicy:
    {{- include "metamirror.podFailurePolicy" . | nindent 4 }}
  template:
    {{- $pod | nindent 4 }}
{{- end }}
