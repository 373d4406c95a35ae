{{- define "metamirror.name" -}}
{{ .Values.nameOverride | default .Chart.Name | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "metamirror.fullname" -}}
{{- $name := include "metamirror.name" . }}
{{- $joined := contains $name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name $name) }}
{{- .Values.fullnameOverride | default $joined | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "metamirror.toolboxName" -}}
{{ include "metamirror.fullname" . | trunc 55 | trimSuffix "-" }}-toolbox
{{- end }}

{{- define "metamirror.releaseSelector" -}}
app.kubernetes.io/name: {{ include "metamirror.name" . | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "metamirror.deploymentSelector" -}}
{{ include "metamirror.releaseSelector" . }}
app.kubernetes.io/component: mirror
{{- end }}

{{/* It has a name of its own, or the Service would select it and a port-forward might land there. */}}
{{- define "metamirror.toolboxSelector" -}}
app.kubernetes.io/name: metamirror-toolbox
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "metamirror.labels" -}}
{{- $own := include "metamirror.releaseSelector" . | fromYaml }}
{{- $_ := set $own "app.kubernetes.io/version" .Chart.AppVersion }}
{{- $_ = set $own "app.kubernetes.io/managed-by" .Release.Service }}
{{- $_ = set $own "helm.sh/chart" (printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" | trunc 63) }}
{{- merge $own .Values.commonLabels | toYaml }}
{{- end }}

{{/* An object's metadata. Takes root and, optionally, name, namespace, labels and annotations. */}}
{{- define "metamirror.metadata" -}}
metadata:
  name: {{ .name | default (include "metamirror.fullname" .root) | quote }}
  namespace: {{ .namespace | default .root.Release.Namespace | quote }}
  labels:
    {{- merge (dict) (.labels | default dict) (include "metamirror.labels" .root | fromYaml) | toYaml | nindent 4 }}
  {{- with .annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}

{{- define "metamirror.serviceAccountName" -}}
{{- $account := .Values.serviceAccount }}
{{- $account.name | default ($account.create | ternary (include "metamirror.fullname" .) "default") }}
{{- end }}

{{- define "metamirror.image" -}}
{{- with .Values.image }}
{{- if .digest }}{{ .repository }}@{{ .digest }}
{{- else }}{{ .repository }}:{{ .tag | default $.Chart.AppVersion }}
{{- end }}
{{- end }}
{{- end }}

{{/* A duration such as 1m30s in milliseconds. */}}
{{- define "metamirror.milliseconds" -}}
{{- $units := dict "ms" 1 "s" 1000 "m" 60000 "h" 3600000 }}
{{- $sum := 0 }}
{{- range regexFindAll "[0-9]+[a-z]+" . -1 }}
{{- $sum = add $sum (mul (regexFind "[0-9]+" . | atoi) (get $units (regexFind "[a-z]+" .))) }}
{{- end }}
{{- $sum }}
{{- end }}
