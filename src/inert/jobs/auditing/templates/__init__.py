"""Check a chat template from its syntax tree. Nothing is compiled or rendered."""
