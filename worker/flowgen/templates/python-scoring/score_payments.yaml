# Scores payments in batches with a model in Python, and stores the scores.
#
#   flowgen run --env-file local.env
#   curl localhost:3000/payments -d '{"id": "P-1", "cents": 1900, "failed_attempts": 0}'    # in another terminal
flow:
  tasks:
    - http_endpoint:
        name: payments
        endpoint: /payments
        method: POST
    - validate:
        name: check
        schema:
          type: object
          required: [id, cents, failed_attempts]
          properties:
            id: {type: string}
            cents: {type: integer, minimum: 1, maximum: 100000000}
            failed_attempts: {type: integer, minimum: 0, maximum: 1000}
          additionalProperties: false
    - buffer:
        name: batch
        size: 500
        timeout: 250ms
    - python:
        name: score
        code: {resource: scoring.py}
        params_from:
          model: {resource: model.json}
    - object_store:
        name: lake
        operation: write
        path: "{{env.LAKE_URL}}/scores"
        format: jsonl
