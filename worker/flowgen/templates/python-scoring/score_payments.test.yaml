env: {LAKE_URL: ./lake}
tests:
  - name: payments are scored together, by the real model
    events:
      - data: {id: P-1, cents: 1900, failed_attempts: 0}
      - data: {id: P-2, cents: 95000, failed_attempts: 3}
    expect:
      lake:
        partial: true
        received: [[{id: P-1, risk: 0.019}, {id: P-2, risk: 0.896}]]

  - name: a payment that lacks a feature never reaches the model
    events:
      - {data: {id: P-3, cents: 1900}, error: failed_attempts}
    expect:
      score: {count: 0}

  - name: a payment fails if its score cannot be stored
    events:
      - {data: {id: P-1, cents: 1900, failed_attempts: 0}, error: the disk is full}
    stubs:
      lake: {error: the disk is full}
