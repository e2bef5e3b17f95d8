-- Triggers and views are defined in ../routines from here on, and are applied after the migrations.
DROP TRIGGER log_keeps_counters;
DROP TRIGGER log_takes_entries_along;
