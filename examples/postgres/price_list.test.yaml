env: {LIST_URL: "https://acme.example/prices.xlsx", FILES_URL: ./files}
tests:
  - name: good rows are saved in euros, and the others are rejected with a reason
    stubs:
      download: {result_base64: UEsDBA==}
      keep: {result: {}}
      rows:
        result:
          - {SKU: A1, Price: "10", Currency: USD}
          - {SKU: null, Price: "1", Currency: EUR}
          - {SKU: A3, Price: "-1", Currency: EUR}
          - {SKU: A4, Price: on request, Currency: EUR}
    expect:
      save: {received: [[{supplier: acme, sku: A1, price_eur: 9.2}]]}
      rejects:
        partial: true
        received: [[{reason: no SKU}, {reason: negative price}, {reason: the price is not a number}]]

  - name: a list that has not changed is skipped
    cache: {digest: f3fb141ab8284cc64bb520fe258e7deef080f3e0cf3c446c592c3998427c8a36}
    stubs:
      download: {result_base64: UEsDBA==}
    expect:
      keep: {count: 0}

  - name: a maintenance page fails the run, and is not remembered
    events: [{error: a web page}]
    stubs:
      download: {result_base64: PGh0bWw+} # <html>
    expect_cache: {digest: null}
