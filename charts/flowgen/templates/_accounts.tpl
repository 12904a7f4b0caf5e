{{/* Not empty if the server has accounts. It keeps them once it has had them, since its data has moved. */}}
{{- define "flowgen.natsHasAccounts" -}}
{{- $live := lookup "v1" "ConfigMap" .Release.Namespace "flowgen-nats" }}
{{- if or .Values.nats.accounts .Values.nats.keepDefaultAccount (dig "metadata" "annotations" "flowgen.io/accounts" "" $live) -}}
  true
{{- end }}
{{- end }}

{{/* The prefix keeps the namespace `default` out of the account of that name. */}}
{{- define "flowgen.natsAccounts" -}}
accounts {
  default: {{ include "flowgen.natsAccount" "login/login.json" | indent 2 | trim }}
  {{- range .Values.nats.accounts }}
  namespace-{{ . }}: {{ include "flowgen.natsAccount" (printf "accounts/%s/login.json" .) | indent 2 | trim }}
  {{- end }}
}
{{- end }}

{{- define "flowgen.natsAccount" -}}
{
  jetstream: enabled
  users: [
    {
      include {{ . }}
    }
  ]
}
{{- end }}

{{/* The server does not start without each of its logins, so Helm refuses an upgrade that would stop it for everyone. */}}
{{- define "flowgen.checkLogins" -}}
{{- $home := .Release.Namespace }}
{{- if and .Values.nats.accounts (lookup "v1" "ConfigMap" $home "flowgen-nats") }}
  {{- $names := list .Values.cache.secret }}
  {{- range .Values.nats.accounts }}
    {{- $names = append $names (print "flowgen-nats-" .) }}
  {{- end }}
  {{- $secretOfUser := dict }}
  {{- range $name := $names }}
    {{- $login := lookup "v1" "Secret" $home $name | dig "data" "login.json" "" | b64dec | fromJson }}
    {{- $user := $login.user | default $login.username | default "" | toString }}
    {{- if not (and $user $login.password) }}
      {{- fail (printf "nats.accounts needs the Secret %s in the namespace %s, with a user and a password in login.json." $name $home) }}
    {{- else if hasKey $secretOfUser $user }}
      {{- fail (printf "The Secrets %s and %s name the same user. Each NATS account needs its own." (get $secretOfUser $user) $name) }}
    {{- end }}
    {{- $_ := set $secretOfUser $user $name }}
  {{- end }}
{{- end }}
{{- end }}
