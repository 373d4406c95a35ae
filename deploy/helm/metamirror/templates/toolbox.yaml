{{- if .Values.toolbox.enabled }}
apiVersion: apps/v1
kind: Deployment
{{ include "metamirror.metadata" (dict "root" . "name" (include "metamirror.toolboxName" .)) }}
spec:
  replicas: 1
  selector:
    matchLabels:
      {{- include "metamirror.releaseSelector" . | nindent 6 }}
      app.kubernetes.io/component: toolbox
  template:
    {{- include "metamirror.pod" (dict "root" . "component" "toolbox") | nindent 4 }}
{{- end }}
