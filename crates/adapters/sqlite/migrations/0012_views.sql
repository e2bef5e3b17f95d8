-- It now has every row, since a condition on a view's `type` can use no index that leaves some out.
DROP INDEX log_by_type;
CREATE INDEX log_by_type ON log (type_id);
