{{- if ne (dig "timeouts" "drain" "" .Values.config | toString) "" }}
{{- fail "set drainSeconds, not config.timeouts.drain: the pod's grace period must follow it" }}
{{- end }}
{{- $config := dict "timeouts" (dict "drain" (printf "%ds" (int .Values.drainSeconds))) }}
{{- if .Values.caSecret }}
{{- $_ := set $config "tls" (dict "ca" (dict "certificate" "/etc/weir/ca/tls.crt" "key" "/etc/weir/ca/tls.key")) }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "weir.metadata" . | nindent 2 }}
data:
  weir.yaml: | {{- merge $config .Values.config | toYaml | nindent 4 }}
