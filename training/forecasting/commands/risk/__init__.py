"""`stagetune risk`: what a portfolio may lose, and how that figure has held."""
