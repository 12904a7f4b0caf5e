# Downloads a supplier's workbook every hour. If it has changed, upserts its prices in euros and saves the rejected rows.
# "Downloading a file" in docs/messaging/http-requests.md explains it.
#
# CREATE TABLE prices (supplier text, sku text, price_eur numeric(12, 2), PRIMARY KEY (supplier, sku));
# LIST_URL=https://acme.example/prices.xlsx FILES_URL=./files \
#   flowgen run examples/postgres/price_list.yaml --credentials ./credentials --once --state state.db
flow:
  tasks:
    - generate:
        name: hourly
        cron: "0 * * * *"
    - http_request:
        name: download
        endpoint: "{{env.LIST_URL}}"
        response_type: bytes
    - python:
        name: changed
        code: {resource: changed.py}
        params_from: {rates: {resource: rates.csv}}
    - object_store:
        name: keep
        operation: write
        path: "{{env.FILES_URL}}"
        file_name: acme.xlsx
        add_extension: false
    - object_store:
        name: rows
        operation: read
        path: "{{env.FILES_URL}}/acme.xlsx"
        skip_rows: 2
        schema: | # every column of the sheet; Price is text, so that a bad price is rejected below and does not fail the file
          {"fields": [
            {"name": "SKU", "type": "utf8"}, {"name": "Description", "type": "utf8"},
            {"name": "Price", "type": "utf8"}, {"name": "Currency", "type": "utf8"}
          ]}
    - sql:
        name: checked
        tables: {rates: {resource: rates.csv}}
        query: |
          SELECT 'acme' AS supplier, SKU AS sku, Price AS price, event.Currency AS currency,
            try_cast(Price AS DECIMAL(18, 6)) AS amount,
            round(amount * eur::DECIMAL(18, 6), 2) AS price_eur,
            CASE
              WHEN coalesce(trim(SKU), '') = '' THEN 'no SKU'
              WHEN amount IS NULL THEN 'the price is not a number'
              WHEN amount < 0 THEN 'negative price'
              WHEN eur IS NULL THEN 'no exchange rate'
            END AS reason
          FROM event LEFT JOIN rates ON event.Currency = rates.currency
    - sql:
        name: good
        query: SELECT supplier, sku, price_eur FROM event WHERE reason IS NULL
    - postgres_write:
        name: save
        credentials_path: shop/login.json
        table: prices
        change_type: upsert
        any_order: true # a list has each SKU once, and runs do not overlap
    - sql:
        name: bad
        depends_on: [checked]
        query: SELECT supplier, sku, price, currency, reason FROM event WHERE reason IS NOT NULL
    - object_store:
        name: rejects
        operation: write
        path: "{{env.FILES_URL}}/rejects"
        format: csv
