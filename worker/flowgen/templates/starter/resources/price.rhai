let order = event.data;
if order.quantity < 1 {
    throw `${order.id} has no quantity`;
}
let net = order.quantity * order.cents;
#{ id: order.id, net: net, gross: net * 119 / 100 }
