// Makes one refund with stripe-node, and prints what the caller gets.
import Stripe from "stripe";

const { url, token, key, refund } = JSON.parse(process.argv[2]);
const { hostname, port } = new URL(url);
const stripe = new Stripe(token, { host: hostname, port, protocol: "http" });
const result = await stripe.refunds.create(refund, { idempotencyKey: key }).then(
  ({ id }) => ({ id }),
  ({ code, message }) => ({ code, message }),
);
console.log(JSON.stringify(result));
