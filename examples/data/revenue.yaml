# Joins orders to a lookup table, and adds up the revenue of each country with SQL.
#
# flowgen run examples/data/revenue.yaml --resources examples/data/resources
flow:
  tasks:
    - generate:
        name: orders
        count: 1
        payload:
          - {id: 1, code: DE, cents: 1250}
          - {id: 2, code: FR, cents: 4000}
          - {id: 3, code: DE, cents: 800}
          - {id: 4, code: FR, cents: 50}
    - sql:
        name: revenue
        query: |
          SELECT coalesce(country, 'Elsewhere') AS country, count(*) AS orders, sum(cents) AS cents
          FROM event LEFT JOIN countries USING (code)
          WHERE cents >= $1
          GROUP BY ALL
          ORDER BY cents DESC
        parameters: [100]
        tables:
          countries: {resource: countries.csv}
    - log:
        name: show
