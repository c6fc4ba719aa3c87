"""What every layer needs: errors, argument checks, nested containers, tables."""
