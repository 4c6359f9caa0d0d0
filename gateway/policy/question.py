"""What `policies/main.rego` is asked about one request."""

from gateway.core.hosts import split_host_port
from gateway.core.values import JsonObject
from gateway.policy.compiled_settings import CompiledSettings
from gateway.policy.grants import exact_command, exact_key
from gateway.policy.input import call_facts, operator_facts
from gateway.policy.opa import Document, OpaRuntime
from gateway.policy.pushes import add_push_facts
from gateway.policy.request import PolicyRequest
from gateway.policy.rules.domains import host_subject


def question_about(
    request: PolicyRequest,
    compiled: CompiledSettings,
    documents: list[Document],
    runtime: OpaRuntime,
) -> JsonObject:
    session = request.session
    question: JsonObject = {
        **{name: each.id for name, each in zip(("rules", "grants"), documents, strict=False)},
        "mode": session.mode.value,
        "hook": {
            "verdict": request.hook_verdict,
            "reason": request.hook_reason or "a hook said so",
        },
        "opened_hosts": [host_subject(*split_host_port(each)) for each in session.opened_hosts],
    }
    optional = {
        "can_try": request.can_try,
        "staged": session.staged,
        "unapproved": session.shell.unapproved,
    }
    question |= {name: value for name, value in optional.items() if value}
    respell = runtime.respeller(compiled.paths.ignores_case)
    for name, analysis in zip(("call", "original"), request.analyses, strict=False):
        question[name] = call_facts(analysis, request.resolved_paths, compiled.parameters)
        if runtime.custom_rules:
            question[name]["operator"] = operator_facts(
                analysis, request.resolved_paths, session, runtime.history_reasons, respell
            )
    add_push_facts(question, request, compiled.push_rules)
    if request.grants:
        for part, facts in zip(request.analyses[0].parts, question["call"]["parts"], strict=True):
            if part.command:
                exact = filter(None, [exact_command(part.command, request)])
                facts["facts"] = facts["facts"] | {"exact": list(map(exact_key, exact))}
    return question
