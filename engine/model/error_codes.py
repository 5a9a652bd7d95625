"""What to do about each error code that a request for a message can get. Any other goes by its status."""

from typing import Literal

# What in the history the API objects to. `repairs.py` knows how to mend each.
Fault = Literal[
    "media", "urls", "files", "documents", "thinking", "compaction", "tool-references", "call-ids", "notices"
]

# Time mends these.
PASSING = frozenset({
    "authorization_check_unavailable", "cmek_context_unavailable", "cmek_key_unreachable", "compaction_unavailable",
    "ramp_limit_exceeded", "request_body_encoding_invalid", "request_body_timeout",
    "resumption_token_check_unavailable", "schema_compilation_rate_limit_exceeded", "storage_not_ready",
})  # fmt: skip

# A shorter history mends these.
TOO_LARGE = frozenset({
    "compaction_too_many_tool_references", "request_body_too_large_after_decoding",
    "request_json_values_limit_exceeded",
})  # fmt: skip

# A change to the history mends these, if it holds what they are about.
FAULTS: dict[str, Fault] = {
    "media_download_failed": "urls",
    "media_processing_failed": "media",
    "image_dimensions_too_large": "media",
    "organization_media_urls_disabled": "urls",
    "organization_url_fetch_disabled": "urls",
    "file_expired": "files",
    "document_text_limit_exceeded": "documents",
    "compaction_block_ambiguous": "compaction",
    "compaction_block_misplaced": "compaction",
    "compaction_content_mismatch": "compaction",
    "compaction_signature_invalid": "compaction",
    "compaction_tool_changes_mismatch": "compaction",
    "available_tools_limit_exceeded": "tool-references",
    "tool_name_conflict": "tool-references",
    "tool_reference_unresolved": "tool-references",
}

# The cause is outside the run, in the account or the client, so a plain resume works once it is gone.
OUTSIDE = frozenset({
    "claude_code_key_creator_not_member", "claude_code_version_too_old", "cmek_key_disabled",
    "cmek_key_network_blocked", "cmek_not_approved", "contract_spend_limit_reached", "enforced_spend_limit_reached",
    "ip_not_in_allowed_range", "linked_billing_required", "linked_organization_billing_unavailable",
    "linked_organization_spend_limit_reached", "organization_on_hold", "request_body_encoding_unsupported",
    "sandbox_egress_restricted", "storage_not_approved", "unsupported_charset", "user_profile_billing_not_authorized",
    "user_profile_not_billable",
})  # fmt: skip

# The cause may be in the run's saved set-up, which a plain resume would send again.
IN_SETUP = frozenset({
    "cmek_not_ruled_out", "cmek_operation_unsupported", "compaction_incomplete_turn", "compaction_nothing_to_summarize",
    "inference_geo_required", "mcp_server_name_invalid", "organization_mcp_servers_disabled",
    "organization_not_eligible", "organization_not_enrolled_in_beta", "organization_type_not_supported",
    "resumption_request_changed", "resumption_token_invalid", "resumption_token_required", "resumption_token_unusable",
    "skill_read_blocked_undecryptable", "thread_already_continued", "thread_continue_in_flight",
    "thread_fingerprint_mismatch", "thread_not_found", "thread_unsupported_request", "user_profile_not_found",
    "user_profile_required", "workspace_human_review_disabled",
})  # fmt: skip
