"""An OpenAI-compatible server on loopback that gives scripted replies."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer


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


def _completion(messages):
    choices = [{"index": 0, "message": message, "finish_reason": "stop"} for message in messages]
    usage = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}
    return (
        200,
        {"id": "1", "object": "chat.completion", "created": 0, "model": "m", "choices": choices, "usage": usage},
        {},
    )


class ScriptedServer(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.script, self.requests = [], []
        self.url = f"http://127.0.0.1:{self.server_port}/v1"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.requests.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        status, body, headers = self.server.script.pop(0) if self.server.script else fails(404, "the script has ended")
        data = json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", "Content-Length": len(data), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass
