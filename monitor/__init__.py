"""The service: takes records from collectors, runs the detector, keeps the audit trail."""
