{{- if .Values.prometheusRule.enabled }}
{{- $options := .Values.prometheusRule }}
{{- $seconds := .Values.latencyObjective.seconds }}
{{- $text := .Files.Get "files/alerts.yaml" }}
{{- $text = replace "vector(0.99)" (printf "vector(%v)" (divf .Values.latencyObjective.percent 100)) $text }}
{{- $text = replace "vector(5)" (printf "vector(%v)" $seconds) $text }}
{{- $text = replace `"5|5.0"` (printf `"%v|%v.0"` $seconds $seconds) $text }}
{{- $groups := (fromYaml $text).groups }}
{{- $_ := required "files/alerts.yaml has no rules; it must be a symbolic link to deploy/prometheus/alerts.yaml" $groups }}
{{- $unknown := $options.disabled }}
{{- range $group := $groups }}
{{- $kept := list }}
{{- range $rule := $group.rules }}
{{- if and $rule.alert $options.alertLabels }}
{{- $_ = set $rule "labels" (merge (dict) $options.alertLabels ($rule.labels | default dict)) }}
{{- end }}
{{- if and ($rule.annotations).runbook $options.repositoryUrl }}
{{- $_ = set $rule.annotations "runbook_url" (printf "%s/%s" (trimSuffix "/" $options.repositoryUrl) $rule.annotations.runbook) }}
{{- end }}
{{- if has $rule.alert $options.disabled }}
{{- $unknown = without $unknown $rule.alert }}
{{- else }}
{{- $kept = append $kept $rule }}
{{- end }}
{{- end }}
{{- $_ = set $group "rules" $kept }}
{{- end }}
{{- with $unknown }}{{ fail (printf "prometheusRule.disabled names no alert: %s" (join ", " .)) }}{{ end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "metamirror.metadata" (dict "root" . "labels" $options.labels) }}
spec:
  groups:
    {{- toYaml $groups | nindent 4 }}
{{- end }}
