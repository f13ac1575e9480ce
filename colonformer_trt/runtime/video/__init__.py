"""Moving pictures: cameras, overlapped stages, alarms and events."""
