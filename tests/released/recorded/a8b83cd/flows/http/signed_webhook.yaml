# Takes GitHub's webhooks, and refuses any that is not signed with the secret in DIR/github/webhook.json:
# {"secret": "..."}
#
# flowgen run examples/http/signed_webhook.yaml --credentials DIR
flow:
  tasks:
    - http_endpoint:
        name: github
        endpoint: /github
        method: POST
        headers: [X-GitHub-Event]
        signature: {scheme: github, credentials_path: github/webhook.json}
    - log:
        name: show
        include_meta: true
