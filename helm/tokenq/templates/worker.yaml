{{- with .Values.worker }}{{ if .enabled }}
{{- $spec := dict "strategy" .strategy "progressDeadlineSeconds" 3600 }}
{{- if not $.Values.autoscaling.enabled }}{{ $_ := set $spec "replicas" .replicas }}{{ end }}
{{- include "tokenq.deployment" (dict "root" $ "name" "worker" "values" . "spec" $spec
  "takes" (list "HF_TOKEN" "TOKENQ_METRICS_TOKEN" "TOKENQ_WEBHOOK_SECRET" "OTEL_EXPORTER_OTLP_HEADERS")) }}
          args:
            - worker
            - {{ required "set worker.model" .model | printf "--model=%s" | quote }}
            - --grace={{ .grace }}
            - "--probe-host={{ $.Values.listen }}"
            - --probe-port={{ .port }}
            {{- range .flags }}
            - {{ include "tokenq.text" . }}
            {{- end }}
          ports: [{name: http, containerPort: {{ .port }}}]
          startupProbe:  # only until the port is open, as a loading worker is live
            httpGet: {path: /livez, port: http}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /livez, port: http}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:  # makes a rolling update wait for the new model
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 10
          volumeMounts:
            - {name: cache, mountPath: /home/vllm/.cache}
            - {name: shm, mountPath: /dev/shm}
      # The grace, and time to hand jobs back and stop the engine.
      terminationGracePeriodSeconds: {{ add .grace 45 }}
      volumes:
        - {{ merge (dict "name" "cache") (.cache | default (dict "emptyDir" dict)) | toJson }}
        - {name: shm, emptyDir: {medium: Memory, sizeLimit: 8Gi}}
{{- end }}{{ end }}
