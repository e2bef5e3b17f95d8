-- How the newest scavenge ended, unless it ran to its end: 'stopped' or 'failed'.
ALTER TABLE leat.scavenge ADD COLUMN interruption text;
