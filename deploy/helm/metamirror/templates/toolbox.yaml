{{- if .Values.toolbox.enabled }}
apiVersion: apps/v1
kind: Deployment
{{ include "metamirror.metadata" (dict "root" . "name" (include "metamirror.toolboxName" .)) }}
spec:
  replicas: 1
  selector:
    matchLabels:
      {{- include "metamirror.toolboxSelector" . | nindent 6 }}
  template:
    {{- include "metamirror.pod" (dict "root" . "component" "toolbox") | nindent 4 }}
{{- end }}
