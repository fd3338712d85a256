UPDATE orders SET status = 'paid' WHERE id = 3;
INSERT INTO orders (customer_id, amount) VALUES (2, 64.00);
DELETE FROM customers WHERE id = 3;
INSERT INTO page_views (path) VALUES ('/checkout');
