// The least that a webhook route can do: it reads the body, and neither verifies nor parses it.
export async function POST(request) {
  await request.arrayBuffer();
  return Response.json({ received: true });
}
