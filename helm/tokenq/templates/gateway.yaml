{{- with .Values.gateway }}{{ if .enabled }}
{{- $env := dict "TOKENQ_REQUIRE_KEYS" true "TOKENQ_GATEWAY_GRACE" .grace }}
{{- with $.Values.autoscaling }}{{ if .enabled }}
{{- /* A request waits for a worker that is starting from zero. */}}
{{- $_ := set $env "TOKENQ_WORKER_PATIENCE" .cooldown }}
{{- end }}{{ end }}
{{- $program := dict "root" $ "name" "gateway" "values" . "spec" (dict "replicas" .replicas) "env" $env
  "needs" (list "TOKENQ_DATABASE_URL") "takes" (list "TOKENQ_API_KEYS" "OTEL_EXPORTER_OTLP_HEADERS") }}
{{- include "tokenq.deployment" $program }}
          args: [gateway, "--host={{ $.Values.listen }}", --port={{ .port }}]
          ports: [{name: http, containerPort: {{ .port }}}]
          livenessProbe:  # not /health: a restart would not bring Redis back
            tcpSocket: {port: http}
            failureThreshold: 12
          readinessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          lifecycle:
            preStop:  # until the Service has stopped sending it requests
              exec: {command: [sleep, "5"]}
      terminationGracePeriodSeconds: {{ add .grace 25 }}
---
{{ include "tokenq.service" $program }}
{{- end }}{{ end }}
