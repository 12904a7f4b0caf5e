# Passes each webhook on to another service. The sender gets 200 only once that service has taken it.
#
# CRM_URL=http://localhost:8080 flowgen run examples/http/forward_webhook.yaml
# curl localhost:3000/signups -d '{"id": 7, "email": "ada@example.com"}'
flow:
  tasks:
    - http_endpoint:
        name: signup
        method: POST
        endpoint: /signups
    - http_request:
        name: crm
        method: PUT
        endpoint: "{{env.CRM_URL}}/contacts/{{event.data.email}}"
        headers:
          Idempotency-Key: "signup-{{event.data.id}}"
        payload:
          object:
            signup_id: "{{event.data.id}}"
            source: website
        timeout: 5s
        retry:
          max_attempts: 3
