tests:
  - name: each table row gives a product
    expect:
      show:
        received:
          - - {sku: K1, name: Kettle, link: /kettle, price: "24.90"}
            - {sku: C7, name: Cup, link: /cup, price: "3.50"}
