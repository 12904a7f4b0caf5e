# Turns a price list in HTML into rows. In a real flow, http_request would fetch the page.
#
# flowgen run examples/data/scrape.yaml
flow:
  tasks:
    - generate:
        name: page
        count: 1
        payload: |
          <table>
            <tr data-sku="K1"><td><a href="/kettle">Kettle</a></td><td class="price">24.90</td></tr>
            <tr data-sku="C7"><td><a href="/cup">Cup</a></td><td class="price">3.50</td></tr>
          </table>
    - html_scrape:
        name: products
        row_selector: tr
        fields:
          sku: .@data-sku
          name: a
          link: a@href
          price: td.price
    - log:
        name: show
