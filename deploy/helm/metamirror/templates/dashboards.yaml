{{- if .Values.dashboards.enabled }}
{{- range $path, $_ := .Files.Glob "files/dashboards/*.json" }}
{{- $text := $.Files.Get $path }}
{{- if (fromJson $text).Error }}{{ fail (printf "%s is not JSON; it must be a symbolic link into grafana/" $path) }}{{ end }}
{{- with $.Values.prometheusRule.repositoryUrl }}
{{- $board := fromJson $text }}
{{- range $variable := $board.templating.list }}
{{- if eq $variable.name "repository" }}
{{- $url := trimSuffix "/" $.Values.prometheusRule.repositoryUrl }}
{{- $_ := mergeOverwrite $variable (dict "query" $url "current" (dict "text" $url "value" $url) "hide" 2) }}
{{- end }}
{{- end }}
{{- $text = toPrettyJson $board }}
{{- end }}
{{- $name := printf "%s-%s" (include "metamirror.fullname" $) (base $path | trimSuffix ".json") }}
---
apiVersion: v1
kind: ConfigMap
{{ include "metamirror.metadata" (merge (dict "root" $ "name" $name) (omit $.Values.dashboards "enabled")) }}
data:
  {{- /* The sidecar puts all dashboards into one folder, by key. */}}
  metamirror-{{ base $path }}: |
    {{- $text | trim | nindent 4 }}
{{- end }}
{{- end }}
