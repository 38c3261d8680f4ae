{{/* Each takes a dict: `root`, the program's `name`, and its `values`. */}}

{{- define "tokenq.labels" -}}
app.kubernetes.io/name: tokenq
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
app.kubernetes.io/component: {{ .name }}
{{- end }}

{{- define "tokenq.metadata" -}}
name: {{ .root.Release.Name }}-{{ .name }}
labels: {{- include "tokenq.labels" . | nindent 2 }}
{{- end }}

{{/* A value as a program reads it: what is no string is JSON. */}}
{{- define "tokenq.text" -}}
{{ kindIs "string" . | ternary . (toJson .) | toJson }}
{{- end }}

{{/* A pod up to its container's own fields. Also takes `env`, and the Secret's keys as `needs` and `takes`. */}}
{{- define "tokenq.pod" -}}
{{- $all := .root.Values -}}
{{- $image := eq .name "worker" | ternary "worker" "services" -}}
metadata:
  labels: {{- include "tokenq.labels" . | nindent 4 }}
spec:
  {{- $defaults := dict
    "automountServiceAccountToken" false
    "imagePullSecrets" $all.imagePullSecrets
    "securityContext" (dict "runAsNonRoot" true "runAsUser" 2000 "fsGroup" 2000 "seccompProfile" (dict "type" "RuntimeDefault")) }}
  {{- mergeOverwrite $defaults .values.pod | toYaml | nindent 2 }}
  enableServiceLinks: false  # a Service called tokenq-probe would set TOKENQ_PROBE_PORT
  shareProcessNamespace: true  # so that there is an init process
  containers:
    - name: {{ .name }}
      image: {{ get $all.images $image | required (printf "set images.%s" $image) | quote }}
      resources: {{ toJson .values.resources }}
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
      env:
        {{- $env := mergeOverwrite (dict) (.env | default dict) $all.env .values.env (dict "TOKENQ_PREFIX" $all.prefix) }}
        {{- range $name, $value := $env }}
        - {name: {{ $name }}, value: {{ include "tokenq.text" $value }}}
        {{- end }}
        {{- $needs := prepend (.needs | default list) "TOKENQ_REDIS_URL" }}
        {{- range concat $needs (.takes | default list) }}
        - name: {{ . }}
          valueFrom:
            secretKeyRef: {name: {{ quote $all.secret }}, key: {{ . }}, optional: {{ not (has . $needs) }}}
        {{- end }}
{{- end }}

{{- define "tokenq.deployment" -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "tokenq.metadata" . | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "tokenq.labels" . | nindent 6 }}
  {{- with .spec }}{{ toYaml . | nindent 2 }}{{ end }}
  template: {{- include "tokenq.pod" . | nindent 4 }}
{{- end }}

{{- define "tokenq.service" -}}
apiVersion: v1
kind: Service
metadata: {{- include "tokenq.metadata" . | nindent 2 }}
spec:
  selector: {{- include "tokenq.labels" . | nindent 4 }}
  ports: [{name: http, port: {{ .values.port }}, targetPort: http}]
{{- end }}
