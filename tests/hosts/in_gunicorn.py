from payer import serve, used_payer

agent = used_payer()


def app(environ, start_response):
    answer = serve(agent, environ["PATH_INFO"].strip("/"))
    start_response("200 OK", [("content-type", "text/plain")])
    return [answer.encode()]
