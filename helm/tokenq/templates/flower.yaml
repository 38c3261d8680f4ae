{{- with .Values.flower }}{{ if .enabled }}
{{- $program := dict "root" $ "name" "flower" "values" . "spec" (dict "replicas" 1) "needs" (list "TOKENQ_FLOWER_PASSWORD") }}
{{- include "tokenq.deployment" $program }}
          args: [flower, "--host={{ $.Values.listen }}", --port={{ .port }}]
          ports: [{name: http, containerPort: {{ .port }}}]
          livenessProbe:
            httpGet: {path: /healthcheck, port: http}
            timeoutSeconds: 5
            failureThreshold: 12
          readinessProbe:
            httpGet: {path: /healthcheck, port: http}
            timeoutSeconds: 5
---
{{ include "tokenq.service" $program }}
{{- end }}{{ end }}
