"""The noisy release, its ledger, and the attacks of the audit."""
