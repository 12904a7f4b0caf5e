# Closes the hours that are more than 30 days old, and deletes the ids of their sales.
flow:
  tasks:
    - generate:
        name: daily
        cron: "0 3 * * *"
    - postgres_query:
        name: prune
        credentials_path: warehouse/login.json
        query: |
          WITH horizon AS (
            UPDATE sales_horizon
            SET closed_before = greatest(closed_before, date_trunc('hour', now() - interval '30 days', 'UTC'))
            RETURNING closed_before
          )
          DELETE FROM counted_sales WHERE sold_at < (TABLE horizon)
