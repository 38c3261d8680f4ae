{{- with .Values.archiver }}{{ if .enabled }}
{{- include "tokenq.deployment" (dict "root" $ "name" "archiver" "values" . "spec" (dict "replicas" .replicas)
  "env" (dict "TOKENQ_DATA_DIR" "/data") "needs" (list "TOKENQ_DATABASE_URL")) }}
          args: [archiver]
          readinessProbe:  # and none for liveness: it rides out an outage of Redis or the database
            exec: {command: [tokenq, archiver, --check]}
            periodSeconds: 20
            timeoutSeconds: 15
          volumeMounts: [{name: data, mountPath: /data}]
      terminationGracePeriodSeconds: 20
      volumes: [{name: data, emptyDir: {}}]  # working copies of batches
{{- end }}{{ end }}
