"""Flower's ServerApp and ClientApp."""
