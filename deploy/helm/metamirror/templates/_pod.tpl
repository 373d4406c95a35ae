{{/* A pod's metadata and spec. Takes root and component: mirror, backfill, audit, check or toolbox. */}}
{{- define "metamirror.pod" -}}
{{- $root := .root }}
{{- $values := $root.Values }}
{{- $resources := deepCopy ($values.resources | default dict) }}
{{- if has .component (list "backfill" "audit" "toolbox") }}
{{- $resources = mergeOverwrite $resources (get $values .component).resources }}
{{- end }}
{{- $command := get (dict "mirror" "run" "backfill" "run" "audit" "verify" "check" "check") .component }}
{{- if eq $command "run" }}
{{- include "metamirror.checkMemory" (dict "root" $root "resources" $resources) }}
{{- end }}
{{- /* Without the chart's version, so that a new chart alone restarts nothing. */}}
{{- $labels := include (eq .component "toolbox" | ternary "metamirror.toolboxSelector" "metamirror.releaseSelector") $root | fromYaml }}
{{- $_ := set $labels "app.kubernetes.io/component" .component }}
{{- $checksum := dict "checksum/topology" (include "metamirror.configData" $root | sha256sum) -}}
metadata:
  labels:
    {{- merge $labels $values.podLabels $values.commonLabels | toYaml | nindent 4 }}
  annotations:
    {{- merge $checksum $values.podAnnotations | toYaml | nindent 4 }}
spec:
  restartPolicy: {{ has .component (list "mirror" "toolbox") | ternary "Always" "Never" }}
  serviceAccountName: {{ include "metamirror.serviceAccountName" $root | quote }}
  automountServiceAccountToken: false
  {{- /* A Service named `kafka` would set KAFKA_PORT, which a topology may use for its own ends. */}}
  enableServiceLinks: false
  terminationGracePeriodSeconds: {{ int64 $values.terminationGracePeriodSeconds }}
  securityContext:
    {{- toYaml $values.podSecurityContext | nindent 4 }}
  {{- range $key := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
  {{- with get $values $key }}
  {{- dict $key . | toYaml | nindent 2 }}
  {{- end }}
  {{- end }}
  {{- if and (eq .component "mirror") $values.topologySpreadConstraints }}
  {{- $selector := dict "matchLabels" (include "metamirror.deploymentSelector" $root | fromYaml) }}
  topologySpreadConstraints:
    {{- range $values.topologySpreadConstraints }}
    - {{ set (deepCopy .) "labelSelector" (.labelSelector | default $selector) | toYaml | indent 6 | trim }}
    {{- end }}
  {{- end }}
  containers:
    - name: metamirror
      image: {{ include "metamirror.image" $root | quote }}
      imagePullPolicy: {{ $values.image.pullPolicy }}
      {{- /* Reports and exports go here, since the root is read-only. */}}
      workingDir: {{ printf "%s/work" $values.mountRoot | quote }}
      {{- if eq .component "toolbox" }}
      {{- /* As process 1, `sleep` alone would ignore SIGTERM. */}}
      command: [sh, -c, "trap 'exit 0' TERM; sleep infinity & wait"]
      {{- else }}
      args:
        - {{ $command }}
        - {{ printf "%s/topology/topology.yaml" $values.mountRoot | quote }}
        {{- if eq $command "run" }}
        {{- $host := $values.listen.host }}
        - --listen
        - {{ printf (contains ":" $host | ternary "[%s]:%d" "%s:%d") $host (int $values.listen.port) | quote }}
        {{- end }}
        {{- if eq .component "backfill" }}
        - --until-end
        {{- end }}
        {{- if eq .component "audit" }}
        - --shard=$(JOB_COMPLETION_INDEX)/{{ int $values.audit.shards }}
        - --threads={{ int $values.audit.threads }}
        {{- if $values.audit.resume }}
        - --resume
        {{- end }}
        {{- end }}
      {{- end }}
      env:
        - name: METAMIRROR_LOG_FORMAT
          value: {{ eq .component "toolbox" | ternary "text" $values.log.format }}
        - name: METAMIRROR_LOG_LEVEL
          value: {{ $values.log.level }}
        {{- with $values.env }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with $values.envFrom }}
      envFrom:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- if eq $command "run" }}
      ports:
        - name: http
          containerPort: {{ int $values.listen.port }}
          protocol: TCP
      {{- range $key := list "startupProbe" "livenessProbe" "readinessProbe" }}
      {{- with get $values $key }}
      {{- dict $key . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      {{- end }}
      resources:
        {{- toYaml $resources | nindent 8 }}
      securityContext:
        {{- toYaml $values.securityContext | nindent 8 }}
      {{- /* Puts a topology's error into `kubectl describe pod`. */}}
      terminationMessagePolicy: FallbackToLogsOnError
      volumeMounts:
        - name: topology
          mountPath: {{ printf "%s/topology" $values.mountRoot | quote }}
          readOnly: true
        - name: metamirror-work
          mountPath: {{ printf "%s/work" $values.mountRoot | quote }}
        {{- range $index, $secret := $values.secrets }}
        - name: secret-{{ $index }}
          mountPath: {{ printf "%s/secrets/%s" $values.mountRoot $secret | quote }}
          readOnly: true
        {{- end }}
        {{- if $values.serviceAccount.tokenAudience }}
        - name: token
          mountPath: {{ printf "%s/token" $values.mountRoot | quote }}
          readOnly: true
        {{- end }}
        {{- with $values.extraVolumeMounts }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
  volumes:
    - name: topology
      configMap:
        name: {{ include "metamirror.fullname" $root | quote }}
    - name: metamirror-work
      emptyDir: {}
    {{- range $index, $secret := $values.secrets }}
    - name: secret-{{ $index }}
      secret:
        secretName: {{ quote $secret }}
        defaultMode: 288 # 0440
    {{- end }}
    {{- with $values.serviceAccount.tokenAudience }}
    - name: token
      projected:
        sources:
          - serviceAccountToken:
              audience: {{ quote . }}
              path: token
    {{- end }}
    {{- with $values.extraVolumes }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- end }}

{{/* When a Job's pod has failed, and when it is worth another. */}}
{{- define "metamirror.podFailurePolicy" -}}
rules:
  # An evicted pod has not failed, and the next one takes its work over.
  - action: Ignore
    onPodConditions:
      - type: DisruptionTarget
        status: "True"
  # An invalid topology stays invalid.
  - action: FailJob
    onExitCodes:
      containerName: metamirror
      operator: In
      values: [2]
{{- end }}
