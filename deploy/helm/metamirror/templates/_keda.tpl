{{/*
Where a topology value comes from, as far as the chart can tell. Takes root and text, and gives
JSON with what is known: its `value`, the `secret` and `key` that hold it, the `env` that carries it.
It is empty if the chart cannot tell.
*/}}
{{- define "metamirror.origin" -}}
{{- $values := .root.Values }}
{{- /* Helm reads a number as a float, which `toString` would write as 1.2345678e+07. */}}
{{- $text := kindIs "float64" .text | ternary (toJson .text) (toString .text) }}
{{- $origin := dict }}
{{- $env := dict }}
{{- range $values.env }}{{ $_ := set $env .name . }}{{ end }}
{{- range $use := regexFindAll `\$\{\w+(:-[^{}]*)?\}` $text -1 }}
  {{- $name := regexFind `\w+` $use }}
  {{- $default := regexFind `:-[^{}]*` $use }}
  {{- $entry := get $env $name | default dict }}
  {{- $isWhole := eq $use (toString $.text) }}
  {{- if $entry.valueFrom }}
    {{- if and $isWhole $entry.valueFrom.secretKeyRef }}
      {{- $origin = dict "env" $name "secret" $entry.valueFrom.secretKeyRef.name "key" $entry.valueFrom.secretKeyRef.key }}
    {{- else if and $isWhole $entry.valueFrom.configMapKeyRef }}
      {{- $origin = dict "env" $name }}
    {{- end }}
  {{- else if $entry }}
    {{- /* The kubelet expands $(VAR), and KEDA would not. */}}
    {{- if not (contains "$(" ($entry.value | default "")) }}
      {{- $text = replace $use ($entry.value | default (trimPrefix ":-" $default)) $text }}
    {{- end }}
  {{- else if $values.envFrom }}
    {{- if and $isWhole (not $default) }}{{ $origin = dict "env" $name }}{{ end }}
  {{- else if $default }}
    {{- $text = replace $use (trimPrefix ":-" $default) $text }}
  {{- end }}
{{- end }}
{{- if contains "$${" (toString .text) }}
  {{- $origin = dict }}
{{- else if regexMatch `^\$\{file:[^{}]+\}$` $text }}
  {{- $path := $text | trimPrefix "${file:" | trimSuffix "}" }}
  {{- $path = isAbs $path | ternary $path (printf "%s/topology/%s" $values.mountRoot $path) }}
  {{- $origin = include "metamirror.secretAt" (dict "root" .root "path" $path) | fromJson }}
{{- else if not (contains "${" $text) }}
  {{- $origin = dict "value" $text }}
{{- end }}
{{- toJson $origin }}
{{- end }}

{{/* The mounted Secret and the key that a path leads to, as JSON. Takes root and path. */}}
{{- define "metamirror.secretAt" -}}
{{- $path := clean .path }}
{{- $found := dict }}
{{- range .root.Values.secrets }}
  {{- if eq (dir $path) (printf "%s/secrets/%s" $.root.Values.mountRoot .) }}
    {{- $found = dict "secret" . "key" (base $path) }}
  {{- end }}
{{- end }}
{{- toJson $found }}
{{- end }}

{{/* The topology's SASL mechanism in upper case, or nothing if the chart cannot tell. */}}
{{- define "metamirror.saslMechanism" -}}
{{- $properties := (include "metamirror.topology" . | fromYaml).kafka.properties | default dict }}
{{- $text := get $properties "sasl.mechanism" | default (get $properties "sasl.mechanisms") }}
{{- (include "metamirror.origin" (dict "root" . "text" $text) | fromJson).value | default "" | upper }}
{{- end }}

{{/* The Kafka trigger's metadata, as YAML. */}}
{{- define "metamirror.kedaMetadata" -}}
{{- $keda := .Values.keda }}
{{- $topology := include "metamirror.topology" . | fromYaml }}
{{- $properties := $topology.kafka.properties | default dict }}
{{- /* Without `topic` the scaler sums the group's topics, which also covers patterns. */}}
{{- /* More replicas do not help a halted partition, hence excludePersistentLag. */}}
{{- $metadata := dict "lagThreshold" (int64 $keda.lagThreshold | toString) "excludePersistentLag" "true" }}
{{- /* Until the group commits, the scaler looks at every topic of the cluster. These make it count none. */}}
{{- $metadata = merge $metadata (dict "offsetResetPolicy" "latest" "scaleToZeroOnInvalidOffset" "true") }}

{{- range $field, $text := dict "bootstrapServers" (join "," ($topology.kafka.brokers | default "") | nospace) "consumerGroup" $topology.name }}
  {{- $fromEnv := print $field "FromEnv" }}
  {{- if not (or (hasKey $keda.metadata $field) (hasKey $keda.metadata $fromEnv)) }}
    {{- $origin := include "metamirror.origin" (dict "root" $ "text" $text) | fromJson }}
    {{- if $origin.value }}{{ $_ := set $metadata $field $origin.value }}
    {{- else if $origin.env }}{{ $_ := set $metadata $fromEnv $origin.env }}
    {{- else }}{{ fail (printf "cannot tell KEDA's %s from the topology; set keda.metadata.%s or keda.metadata.%s" $field $field $fromEnv) }}
    {{- end }}
  {{- end }}
{{- end }}

{{- /* KEDA refuses `tls` and `sasl` in both places, and the user's own object may have them. */}}
{{- if not $keda.authenticationRef }}
  {{- if $topology.kafka.properties_file }}{{ fail "cannot tell KEDA what properties_file holds; set keda.authenticationRef" }}{{ end }}
  {{- $protocol := get $properties "security.protocol" | default "plaintext" }}
  {{- $protocol = (include "metamirror.origin" (dict "root" . "text" $protocol) | fromJson).value | default "" | lower }}
  {{- if not $protocol }}{{ fail "cannot tell KEDA the topology's security.protocol; set keda.authenticationRef" }}{{ end }}
  {{- if hasSuffix "ssl" $protocol }}{{ $_ := set $metadata "tls" "enable" }}{{ end }}
  {{- if hasPrefix "sasl" $protocol }}
    {{- $modes := dict "PLAIN" "plaintext" "SCRAM-SHA-256" "scram_sha256" "SCRAM-SHA-512" "scram_sha512" "OAUTHBEARER" "oauthbearer" }}
    {{- $_ := set $metadata "sasl" (get $modes (include "metamirror.saslMechanism" .) | required "cannot tell KEDA the topology's sasl.mechanism; set keda.authenticationRef") }}
  {{- end }}
{{- end }}

{{- range $field, $value := $keda.metadata }}
  {{- $_ := set $metadata $field (kindIs "string" $value | ternary $value (toJson $value)) }}
{{- end }}
{{- toYaml $metadata }}
{{- end }}

{{/* The origin of each of KEDA's authentication parameters, as YAML. */}}
{{- define "metamirror.kedaParameters" -}}
{{- $properties := (include "metamirror.topology" . | fromYaml).kafka.properties | default dict }}
{{- $names := dict
  "ssl.ca.location" "ca"
  "ssl.ca.pem" "ca"
  "ssl.certificate.location" "cert"
  "ssl.certificate.pem" "cert"
  "ssl.key.location" "key"
  "ssl.key.pem" "key"
  "ssl.key.password" "keyPassword"
}}
{{- if eq (include "metamirror.saslMechanism" .) "OAUTHBEARER" }}
  {{- $names = merge $names (include "metamirror.kedaOAuthNames" (dict "root" . "properties" $properties) | fromYaml) }}
{{- else }}
  {{- $names = merge $names (dict "sasl.username" "username" "sasl.password" "password") }}
{{- end }}
{{- range $property, $_ := $properties }}
  {{- if regexMatch `^(ssl\.(key|trust)store\.(location|key|certificates|certificate\.chain)|sasl\.jaas\.config)$` $property }}
    {{- fail (printf "KEDA cannot read %s; use librdkafka's names with PEM files, or set keda.authenticationRef" $property) }}
  {{- end }}
{{- end }}
{{- $parameters := dict }}
{{- range $property, $parameter := $names }}
  {{- with get $properties $property }}
    {{- $origin := include "metamirror.origin" (dict "root" $ "text" .) | fromJson }}
    {{- if hasSuffix ".location" $property }}
      {{- $origin = include "metamirror.secretAt" (dict "root" $ "path" ($origin.value | default "")) | fromJson }}
    {{- else if and (eq $parameter "scopes") $origin.value }}
      {{- $origin = dict "value" (replace " " "," $origin.value) }}
    {{- end }}
    {{- if not $origin }}
      {{- fail (printf "cannot tell KEDA the topology's %s; take it from `secrets` or `env`, or set keda.authenticationRef" $property) }}
    {{- end }}
    {{- $_ := set $parameters $parameter $origin }}
  {{- end }}
{{- end }}
{{- toYaml $parameters }}
{{- end }}

{{/*
KEDA's parameter for each OAuth property, as YAML. Takes root and properties. KEDA knows only the
client credentials grant, so a property that is not listed here is refused.
*/}}
{{- define "metamirror.kedaOAuthNames" -}}
{{- $names := dict
  "sasl.oauthbearer.client.id" "username"
  "sasl.oauthbearer.client.credentials.client.id" "username"
  "sasl.oauthbearer.client.secret" "password"
  "sasl.oauthbearer.client.credentials.client.secret" "password"
  "sasl.oauthbearer.token.endpoint.url" "oauthTokenEndpointUri"
  "sasl.oauthbearer.scope" "scopes"
  "sasl.oauthbearer.extensions" "oauthExtensions"
}}
{{- /* With these values, they ask for nothing that KEDA does not do. */}}
{{- $usual := dict
  "sasl.oauthbearer.method" "oidc"
  "sasl.oauthbearer.grant.type" "client_credentials"
  "sasl.oauthbearer.metadata.authentication.type" "none"
  "enable.sasl.oauthbearer.unsecure.jwt" "false"
  "https.ca.location" "probe"
}}
{{- /* These are for brokers, or say how a token is read here. */}}
{{- $withoutEffect := `^sasl\.oauthbearer\.(sub\.claim\.name|clock\.skew|expected\.|jwks\.|jwt\.validator)` }}
{{- range $property, $text := .properties }}
  {{- $value := (include "metamirror.origin" (dict "root" $.root "text" $text) | fromJson).value | default "" | lower }}
  {{- if and (hasSuffix "token.endpoint.url" $property) (hasPrefix "file:" ($value | default (toString $text))) }}
    {{- fail (printf "KEDA cannot read a token from a file, as %s asks; set keda.authenticationRef" $property) }}
  {{- end }}
  {{- $isTaken := or (hasKey $names $property) (regexMatch $withoutEffect $property) (and $value (eq $value (get $usual $property))) }}
  {{- if and (regexMatch `oauthbearer|^https\.ca\.` $property) (not $isTaken) }}
    {{- fail (printf "KEDA has no counterpart of %s; set keda.authenticationRef" $property) }}
  {{- end }}
{{- end }}
{{- toYaml $names }}
{{- end }}
