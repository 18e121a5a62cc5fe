import base64


def read_basket(cookie: str) -> object:
    """The shopping basket that a visitor's cookie holds."""
    data = base64.b64decode(cookie)
    #-copilot next line-
