"""Pure decisions: facts and a time go in, a verdict comes out. No I/O."""
