{{- with .Values.autoscaling }}{{ if and .enabled $.Values.worker.enabled }}
{{- $scaling := . }}
{{- $worker := dict "root" $ "name" "worker" }}
{{- $model := $.Values.worker.model }}
{{- if not .redis }}{{ fail "set autoscaling.redis.address to Redis's host:port" }}{{ end }}
{{- /* Each trigger counts one key of docs/scaling.md. */}}
{{- $keys := dict
  "running" "running:%s" "paused" "paused:%s"
  "interactive" "waiting:interactive:%s" "normal" "waiting:normal:%s" "batch" "waiting:batch:%s"
  "celery" "queue:%s" "celery3" "queue:%s\x06\x163" "celery6" "queue:%s\x06\x166" "celery9" "queue:%s\x06\x169"
  "inbox" "inbox:%s" }}
{{- $waiting := omit $keys "running" "paused" | keys | sortAlpha | join " + " -}}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {{- include "tokenq.metadata" $worker | nindent 2 }}
spec:
  scaleTargetRef: {name: {{ $.Release.Name }}-worker}
  minReplicaCount: {{ .minReplicas }}
  maxReplicaCount: {{ .maxReplicas }}
  pollingInterval: 5
  cooldownPeriod: {{ .cooldown }}
  advanced:
    scalingModifiers:
      formula: running + (1 - paused) * ({{ $waiting }})
      target: {{ quote .jobsPerWorker }}
      metricType: AverageValue
  triggers:
    {{- range $name, $key := $keys }}
    - name: {{ $name }}
      type: {{ $scaling.type }}
      metadata:
        listName: {{ printf "%s:%s" $.Values.prefix (printf $key $model) | toJson }}
        {{- range $field, $value := $scaling.redis }}
        {{ $field }}: {{ include "tokenq.text" $value }}
        {{- end }}
      {{- if $scaling.secretKeys }}
      authenticationRef: {name: {{ $.Release.Name }}-worker}
      {{- end }}
    {{- end }}
{{- with .secretKeys }}
---
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata: {{- include "tokenq.metadata" $worker | nindent 2 }}
spec:
  secretTargetRef:
    {{- range $parameter, $key := . }}
    - {parameter: {{ $parameter }}, name: {{ quote $.Values.secret }}, key: {{ $key }}}
    {{- end }}
{{- end }}
---
# Redis refuses jobs for a model that it does not know, and with no job KEDA starts no worker.
{{- $register := dict "root" $ "name" "register" "values" (dict "resources" $.Values.gateway.resources "env" dict "pod" $.Values.gateway.pod) }}
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "tokenq.metadata" $register | nindent 2 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  template: {{- include "tokenq.pod" $register | nindent 4 }}
          args: [register, {{ quote $model }}]
      restartPolicy: OnFailure
{{- end }}{{ end }}
