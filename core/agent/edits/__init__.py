"""Reading an edit from a model's reply, applying it, and the guards."""
