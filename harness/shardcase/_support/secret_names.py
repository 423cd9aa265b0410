"""Whether a name and its value make a secret.

Training code is full of tokens and keys that are none: `--eos-token`, `max_tokens`, a state dict's
`key`. So only the last words of a name count, and the less a name says, the more its value has to
look like a secret.
"""

import os
import re

# A name that ends so, with its separators left out, is that of a secret whatever its value.
_CERTAIN_ENDS = re.compile(
    "(password|passwd|passphrase|secret|credential|credentials|apikey|accesskey|accesskeyid"
    "|secretkey|privatekey|accountkey|licensekey|encryptionkey|signingkey|clientkey|authkey"
    "|apitoken|authtoken|accesstoken|hftoken|connectionstring|webhook|webhookurl)$"
)
# With one of these words before it, a token or a key is a secret.
_SERVICES = re.compile(
    "access|anthropic|api|app|auth|aws|azure|bearer|bot|clearml|comet|databricks|face|gh"
    "|git|github|gitlab|hf|hub|huggingface|kaggle|mlflow|modelscope|neptune|ngc|oauth"
    "|openai|personal|refresh|sas|secret|security|session|slack|swanlab|wandb"
)
# With one of these words just before it, a token is a piece of text, and a key names a field.
_OF_THE_DATA = re.compile(
    "assistant|audio|begin|bos|cache|chat|cls|column|content|data|dict|end|eod|eoi|eos"
    "|eot|first|group|hash|image|initializer|input|instance|json|label|last|mask|max"
    "|metric|min|model|next|output|pad|padding|partition|per|placeholder|prefix|primary"
    "|prompt|public|response|sep|separator|sort|special|start|state|stop|target|text|think"
    "|trigger|unk|user|video"
)
_SWITCHES_AND_NOTHING = re.compile(
    r"(?i)|none|null|true|false|yes|no|on|off|0|1|\*+|\.+|\d+(\.\d+)+([a-z+.]\S*)?"
    r"|\$\w+|\$?\{.*\}|<.*>|\[.*\]"
)


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


def is_secret(name: str, value: str) -> bool:
    """For a variable, an argument (with its dashes) or a setting."""
    *before, last = _words(name) or [""]
    if _SWITCHES_AND_NOTHING.fullmatch(value) or _is_a_file(value):
        return False
    if _CERTAIN_ENDS.search("".join([*before, last])):
        return True
    if last in ("token", "key"):
        return _token_or_key_is_secret(name, before, last, value)
    if last in ("pwd", "pass", "pat", "auth", "dsn", "cookie", "authorization"):
        variable = name.isupper() and bool(before)
        return looks_random(value) or (variable and _could_be_one(value))
    return False


def _token_or_key_is_secret(name: str, before: list[str], last: str, value: str) -> bool:
    if before and _OF_THE_DATA.fullmatch(before[-1]):
        # Both a user's token and a model's key may also be handed out by a service.
        return before[-1] in ("user", "model") and looks_random(value)
    if any(map(_SERVICES.fullmatch, before)):
        return True
    if last == "key":
        return looks_random(value) or (name.isupper() and bool(before) and _could_be_one(value))
    if name.isupper() or name == "--token":
        return not (value.isdigit() and len(value) < 8)
    return _could_be_one(value)


def _is_a_file(value: str) -> bool:
    """As in GOOGLE_APPLICATION_CREDENTIALS, which says where the secret is."""
    if not value.startswith(("/", "~/", "./", "../")):
        return False
    return bool(re.search(r"\.\w+$", value)) or os.path.lexists(os.path.expanduser(value))


def is_a_word(value: str) -> bool:
    return bool(re.fullmatch(r"[A-Z]?[a-z]{1,19}", value))


def _could_be_one(value: str) -> bool:
    return len(value) >= 8 and value.isascii() and " " not in value and not is_a_word(value)


def looks_random(value: str) -> bool:
    """A UUID, or a long run in which digits and letters, or the two cases, keep changing."""
    if re.fullmatch(r"(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", value):
        return True
    for run in re.findall(r"[A-Za-z0-9]{16,}", value):
        if len(re.findall(r"\d[A-Za-z]|[A-Za-z]\d|[a-z][A-Z]{2}", run)) >= 3:
            return True
    return False
