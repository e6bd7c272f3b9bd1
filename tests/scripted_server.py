"""An OpenAI-compatible server on loopback that gives scripted replies."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def calls(*pairs):
    """A reply that calls tools. Arguments given as text are sent as they are."""
    functions = [
        {"name": name, "arguments": given if isinstance(given, str) else json.dumps(given)} for name, given in pairs
    ]
    made = [{"id": f"call-{number}", "type": "function", "function": one} for number, one in enumerate(functions)]
    return _completion([{"role": "assistant", "content": None, "tool_calls": made}])


def says(text):
    return _completion([{"role": "assistant", "content": text}])


def nothing():
    return _completion([])


def fails(status, message="scripted failure", retry_after="0"):
    return status, {"error": {"message": message, "type": "error"}}, {"Retry-After": retry_after}


def cut_off(reply):
    reply[1]["choices"][0]["finish_reason"] = "length"
    return reply


def _completion(messages):
    choices = [{"index": 0, "message": message, "finish_reason": "stop"} for message in messages]
    usage = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}
    return (
        200,
        {"id": "1", "object": "chat.completion", "created": 0, "model": "m", "choices": choices, "usage": usage},
        {},
    )


class ScriptedServer(ThreadingHTTPServer):
    """An entry of a script is a reply, or a function from the request to a reply.

    Requests that offer no tools, such as a run's first check and its lessons, are kept apart in `asides`. They take
    their replies from `aside_script`, and get "OK" when that has none.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.script, self.requests, self.aside_script, self.asides = [], [], [], []
        self.url = f"http://127.0.0.1:{self.server_port}/v1"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def reply_to(self, request):
        if request.get("tools"):
            self.requests.append(request)
            reply = self.script.pop(0) if self.script else fails(404, "the script has ended")
        else:
            self.asides.append(request)
            reply = self.aside_script.pop(0) if self.aside_script else says("OK")
        return reply(request) if callable(reply) else reply


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        status, body, headers = self.server.reply_to(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        data = json.dumps(body).encode()
        with contextlib.suppress(ConnectionError):  # the client may have given up
            self.send_response(status)
            for name, value in {"Content-Type": "application/json", "Content-Length": len(data), **headers}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(data)

    def log_message(self, *_):
        pass
