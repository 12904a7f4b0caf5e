{{/* Takes the root and a worker's metric. Each release watches only its own namespaces, so that no alert comes twice. */}}
{{- define "flowgen.ofWorkers" -}}
{{ last . }}{{ with (first .).Values.namespaces }}{namespace=~{{ join "|" . | quote }}}{{ end }}
{{- end }}

{{/* Labels a worker's series with the name of its Flow, as the operator and kubectl know it. */}}
{{- define "flowgen.byFlowName" -}}
label_replace({{ . }}, "flow", "$1", "flowgen_io_flow", "(.+)")
{{- end }}

{{/*
Takes the root, a counter and an alert's name. `increase` misses what a worker counted before its first scrape, so all
that a young worker has counted is news too. The subquery keeps that news if the worker ends.
*/}}
{{- define "flowgen.hasRisen" -}}
{{- $counter := include "flowgen.ofWorkers" (initial .) }}
{{- $minutes := int (get (first .).Values.prometheusRule.alerts (last .)).windowMinutes -}}
group by (namespace, flow) (
  {{ include "flowgen.byFlowName" (printf "increase(%s[%dm]) > 0" $counter $minutes) }}
  or
  max_over_time((
    {{ include "flowgen.byFlowName" (printf "%s > 0" $counter) }}
    and on (namespace, pod) time() - process_start_time_seconds < {{ $minutes }} * 60
  )[5m:15s])
)
{{- end }}

{{/*
Takes a recorded series, and gives the text for Prometheus to list an alert's reasons with. They are not labels of the
alert, since each replica may have another, and a change of reason would start the alert's wait again.
*/}}
{{- define "flowgen.reasons" -}}
{{ printf `{{ range printf "%s{namespace=%%q, flow=%%q}" $labels.namespace $labels.flow | query | sortByLabel "reason" }}` . }}
{{- `{{ .Labels.reason }}{{ with .Labels.task }} in the task {{ . }}{{ end }}. {{ end }}` }}
{{- end }}
