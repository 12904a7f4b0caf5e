# Keeps sales totals for each hour in PostgreSQL, and counts each sale exactly once.
#
# It needs the NATS server in local.env, and {"url": "postgresql://..."} in credentials/warehouse/login.json.
#
#   psql "$DATABASE_URL" -f schema.sql
#   flowgen run samples/send.yaml --env-file local.env
#   flowgen run hourly_totals.yaml --env-file local.env --credentials credentials
flow:
  tasks:
    - nats_jetstream_subscriber:
        name: sales
        url: "{{env.NATS_URL}}"
        subject: sales
        stream: {name: SALES, create_or_update: true}
    - validate:
        name: check
        schema:
          type: object
          required: [id, shop, cents, sold_at]
          properties:
            id: {type: string, minLength: 1}
            shop: {type: string}
            cents: {type: integer}
            sold_at: {type: string, pattern: '^\d{4}-\d\d-\d\dT[\d:.]+(Z|[+-]\d\d:\d\d)$'}
    - buffer:
        name: batch
        size: 1000
        timeout: 1s
    - postgres_query:
        name: add
        credentials_path: warehouse/login.json
        max_in_flight: 1
        parameters: ["{{event.data.batch}}"]
        query: |
          WITH sales AS (
            SELECT * FROM jsonb_populate_recordset(NULL::counted_sales, $1)
          ), horizon AS (
            SELECT closed_before FROM sales_horizon FOR SHARE
          ), late AS (
            INSERT INTO late_sales SELECT * FROM sales WHERE sold_at < (TABLE horizon) ORDER BY id
            ON CONFLICT DO NOTHING
          ), counted AS (
            INSERT INTO counted_sales SELECT * FROM sales WHERE (sold_at < (TABLE horizon)) IS NOT TRUE ORDER BY id
            ON CONFLICT DO NOTHING RETURNING *
          )
          INSERT INTO hourly_totals AS total (hour, shop, sales, cents)
          SELECT date_trunc('hour', sold_at, 'UTC'), shop, count(*), sum(cents) FROM counted GROUP BY 1, 2 ORDER BY 1, 2
          ON CONFLICT (hour, shop) DO UPDATE
          SET sales = total.sales + excluded.sales, cents = total.cents + excluded.cents
