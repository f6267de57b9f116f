"""Where streamdb differs from every peer on purpose.

Each reason has a pattern, which is searched for in one line: the disagreement's aspect and
title, the request, and the answers with streamdb's last.
"""

import re

_ACCEPTED = {
    # streamdb's own choices.
    "unknown members are refused": r"streamdb does not support",
    "a parameter is never ignored": r"exactly one of PutRequest|Cannot change the type of the key"
    r"|streamdb: .*(can only be specified when using|must not be empty|Empty attribute name)",
    "a mistyped member may lose to another error": r"^type .*(SerializationException|cannot be converted to)",
    "an item named twice is found only once every key is known": r"^type .*(duplicates|multiple operations)",
    "a null or mistyped element is refused": r"streamdb: .*(wrong (JSON )?type|Expected `|must not be null)",
    "the first stage of a transaction to fail gives all the reasons": r"^reasons .*ValidationError",
    "a batch finds all its tables before it matches keys": r"^type ResourceNotFound.*does not match.*Batch",
    "each server has its own segments": r"streamdb: .*with correct Segment",
    "a table changes at once": r"^result .*UpdateTable.*(ProvisionedThroughput|BillingMode)",
    "an unchanged throughput may come with another change": r"^status OK .*will not change",
    # AWS's documented or recorded behaviour, which the peers lack.
    "an update that only removes creates no item": r"^(state|result) .*(REMOVE|DELETE|remove)",
    "operand types are checked first": r"streamdb: .*(Incorrect operand type|is not valid for \w+ Attr"
    r"|BETWEEN operator requires|Invalid attribute type name|must be distinct|not an indexable)",
    "a name starts with a letter": r'streamdb: .*token: \\"_',
    "a limit that the peers do not enforce": r"streamdb: .*(too many op|too large|too long|exceed"
    r"|nesting levels|length (less|greater) than|Only 1 online index)",
    "a global index has only what it projects": r"streamdb: .*does not project",
    "a local index fetches what it does not project": r'^(result|capacity) .*"IndexName": "local"'
    r".*(Filter|AttributesToGet)",
    "an index is billed as its table is": r"streamdb: .*ProvisionedThroughput [\w ]+ specified for index",
    "a sum has two operands": r'streamdb: .*token: \\"[+-]',
    "a stream needs a view type, and must be on to be switched off": r"streamdb: .*(ViewType|no stream)",
    "tags are checked": r"streamdb: .*Tag",
    "TTL cannot be switched to the state that it has": r"TimeToLive is already",
    "encryption can be changed, and only to KMS": r"SSESpecification",
    "an unknown index is not found": r"streamdb: .*Index: \w+ not found",
    "an empty key is refused before a transaction begins": r"^type .*streamdb: .*cannot contain an empty",
    "transactions report item collections": r"^metrics .*TransactWriteItems",
    # dynoxide's faults, where it is the only peer to ask.
    "dynoxide adds the key to a projection": r"^result .*TransactGetItems.*ProjectionExpression",
    "dynoxide takes fewer forms of operand": r"dynoxide: .*(Syntax error|redundant paren|keyword: size)",
    "dynoxide checks a transaction's paths too late": r"Transact.*streamdb: .*(paths conflict|not defined)"
    r'|^status .*Transact.*"UpdateExpression": "[^"]*\b[ps]k\b',
    "dynoxide finds that a zero can overflow": r"0e999.*dynoxide: .*overflow",
}


def reason_for(disagreement):
    return next((why for why, pattern in _ACCEPTED.items() if re.search(pattern, disagreement)), None)
