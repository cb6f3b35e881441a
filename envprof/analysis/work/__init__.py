"""A trace's operators with their shapes, lines and costs, for the rules on causes and for efficiency."""
