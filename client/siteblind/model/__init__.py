"""What a trained model says of itself, and how its tile scores become a slide's."""
